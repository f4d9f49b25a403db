"""Errors, grouped by what the caller should do."""

from ._results import Report

_FAILURES_SHOWN = 5


class SpanwiseError(Exception):
    """The base of all errors. Raised as it is when a command could not start, or ended without a result."""


class UsageError(SpanwiseError):
    """The call is wrong, or the project does not load. Trying again will not help."""


class QueryError(SpanwiseError):
    """A query failed, before its first row or after."""


class RunError(SpanwiseError):
    """A job failed, or the run was stopped. What `report` lists as built is committed."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        errors = [failure.error for table in self.report.tables.values() for failure in table.failed]
        lines = errors[:_FAILURES_SHOWN]
        if len(errors) > _FAILURES_SHOWN:
            lines.append(f"and {len(errors) - _FAILURES_SHOWN} more; the report lists them all")
        if self.report.stopped:
            lines.append("the run was stopped; finished spans are committed, and the next run does the rest")
        return "\n".join(lines)
