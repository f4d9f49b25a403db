"""Google's error shapes."""

from typing import Any

Json = dict[str, Any]
STATUSES = {
    "invalid": (400, "INVALID_ARGUMENT"),
    "invalidQuery": (400, "INVALID_ARGUMENT"),
    "jobBackendError": (400, "INVALID_ARGUMENT"),
    "jobRateLimitExceeded": (400, "INVALID_ARGUMENT"),
    "authError": (401, "UNAUTHENTICATED"),
    "quotaExceeded": (403, "PERMISSION_DENIED"),
    "rateLimitExceeded": (403, "PERMISSION_DENIED"),
    "notFound": (404, "NOT_FOUND"),
    "duplicate": (409, "ALREADY_EXISTS"),
    "conditionNotMet": (412, "FAILED_PRECONDITION"),
    "backendError": (503, "UNAVAILABLE"),
}


class ApiError(Exception):
    def __init__(self, message: str, reason: str = "invalid", status: tuple[int, str] | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.code, self.status = status or STATUSES[reason]
        self.proto = {"reason": reason, "message": message}

    def body(self) -> Json:
        errors = [self.proto | {"domain": "global"}]
        return {"error": {"code": self.code, "message": str(self), "errors": errors, "status": self.status}}


def require(condition: object, message: str, reason: str = "invalid") -> None:
    if not condition:
        raise ApiError(message, reason)


def unmodelled(what: object) -> ApiError:
    return ApiError(f"The fake does not model {what}")
