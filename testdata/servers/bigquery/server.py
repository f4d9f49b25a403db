"""HTTP: routes, resumable uploads and the control commands."""

import json
import re
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from . import dialect, discovery
from .account import PROJECT, Account
from .catalog import Catalog, now
from .columns import schema_of, text
from .errors import ApiError, Json, require, unmodelled
from .jobs import Faults, Jobs, failing_as
from .query import Script

CHUNK = 256 * 1024
UPLOADS = f"/upload/bigquery/v2/projects/{PROJECT}/jobs"
REFUSALS = [
    ("Exceeded rate limits: too many api requests", "rateLimitExceeded", None),
    ("Too many requests", "rateLimitExceeded", (429, "RESOURCE_EXHAUSTED")),
    ("The service is currently unavailable", "backendError", None),
]
Headers = dict[str, str]
Reply = tuple[int, Headers, bytes]


def reply(body: Json, status: int = 200) -> Reply:
    return status, {"Content-Type": "application/json; charset=UTF-8"}, json.dumps(body).encode()


@dataclass
class Upload:
    job: Json
    size: int | None
    data: bytearray = field(default_factory=bytearray)
    outcome: Reply | None = None


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()  # Held across `route`, so jobs never overlap.
        self.account = Account(f"{self.url}/token")
        self.catalog = Catalog()
        self.jobs = Jobs(self.catalog)
        self.uploads: dict[str, Upload] = {}

    def route(self, verb: str, target: str, headers: Headers, body: bytes) -> Reply | None:
        """Returns nothing if the reply is to be lost."""
        path, _, raw_query = target.partition("?")
        is_api = not path.startswith(("/token", "/control/"))
        try:
            if not is_api:
                require(verb == "POST", "Expected POST")
                return self.token(headers, body) if path == "/token" else reply(self.control(path, body))
            self.jobs.counts["requests"] += 1
            self.jobs.advance()
            pairs = parse_qsl(raw_query, keep_blank_values=True, errors="strict")
            require(len(query := dict(pairs)) == len(pairs), "Repeated query parameter")
            resumes = (verb, path) == ("PUT", UPLOADS)
            if not resumes or "authorization" in headers:  # An upload's address is its own credential.
                self.account.check(headers.get("authorization", ""), headers.get("x-goog-user-project"))
            if self.jobs.strikes(self.jobs.faults.rate_limit):
                raise ApiError(*self.jobs.faults.random.choice(REFUSALS))
            answer = self.resume(query, headers, body) if resumes else self.call(verb, path, query, headers, body)
            if "fields" in query and answer[2]:
                answer = reply({k: v for k, v in json.loads(answer[2]).items() if k in query["fields"].split(",")})
        except Exception as error:  # noqa: BLE001 (never a 500, which a client would retry)
            problem = f"Required parameter is missing: {error}" if isinstance(error, KeyError) else repr(error)
            refusal = error if isinstance(error, ApiError) else ApiError(problem)
            answer = reply(refusal.body(), refusal.code)
        return None if is_api and self.jobs.strikes(self.jobs.faults.lost_reply) else answer

    def token(self, headers: Headers, body: bytes) -> Reply:
        try:
            require(headers["content-type"].startswith("application/x-www-form-urlencoded"), "Expected a form")
            return reply(self.account.grant(body))
        except (ApiError, KeyError, ValueError) as error:
            return reply({"error": "invalid_grant", "error_description": repr(error)}, 400)

    def control(self, path: str, body: bytes) -> Json:
        self.jobs.advance(grace=0)
        match path.removeprefix("/control/"):
            case "faults":
                self.jobs.faults = Faults(**json.loads(body))
                return {}
            case "stats":
                names = sorted(".".join(key) for key in self.catalog.tables)
                return self.jobs.counts | {"tables": len(names), "table_names": names}
            case "sql":
                self.catalog.modified.clear()
                with failing_as("invalidQuery"):
                    result = Script(self.catalog).run(dialect.parse(body.decode()))
                return {"rows": [list(map(text, row, result.schema)) for row in result.rows]}
        raise ApiError(f"Not found: {path}", "notFound")

    def call(self, verb: str, path: str, query: dict[str, str], headers: Headers, body: bytes) -> Reply:
        require(not body or headers.get("content-type", "").startswith("application/json"), "Expected JSON")
        if query.get("uploadType", "resumable") != "resumable":
            raise unmodelled("uploads that are not resumable")
        method, arguments, resource = discovery.parse(verb, path, query, body)
        require(arguments.get("projectId") == PROJECT, f"Not found: Project {arguments.get('projectId')}", "notFound")
        for key in resource.keys() & {"datasetReference", "tableReference"}:
            same = all(arguments.get(name, value) == value for name, value in resource[key].items())
            require(same, f"The {key} differs from the path")
        require(int(resource.get("expirationTime") or 2**63) > now(), "The expiration time is in the past")
        catalog, dataset, name = self.catalog, arguments.get("datasetId", ""), arguments.get("tableId", "")
        if "$" in name:
            raise unmodelled("partition decorators outside load jobs")
        match method:
            case "datasets.get":
                return reply(catalog.dataset(dataset))
            case "datasets.insert":
                return reply(catalog.create_dataset(resource))
            case "tables.get":
                return reply(catalog.resource(catalog.table(dataset, name)))
            case "tables.insert":
                name, schema = resource["tableReference"]["tableId"], schema_of(resource.pop("schema"))
                return reply(catalog.resource(catalog.create(dataset, name, schema, resource)))
            case "tables.patch":
                table = catalog.patch(catalog.table(dataset, name), resource, headers.get("if-match"))
                return reply(catalog.resource(table))
            case "tables.delete":
                catalog.drop(catalog.table(dataset, name))
                return 204, {}, b""
            case "tables.list":
                return reply(catalog.listing(dataset, query.get("pageToken", ""), int(query.get("maxResults", 0))))
            case "jobs.insert" if "uploadType" in query:
                key, size = uuid.uuid4().hex, headers.get("x-upload-content-length")
                self.uploads[key] = Upload(resource, int(size) if size else None)
                return 200, {"Location": f"{self.url}{UPLOADS}?uploadType=resumable&upload_id={key}"}, b""
            case "jobs.insert":
                return reply(self.jobs.insert(resource))
            case "jobs.get":
                return reply(self.jobs.poll(arguments).resource)
            case "jobs.getQueryResults":
                return reply(self.jobs.results(arguments))
        raise unmodelled(method)

    def resume(self, query: dict[str, str], headers: Headers, body: bytes) -> Reply:
        require(query["upload_id"] in self.uploads, "Not found: Upload", "notFound")
        upload = self.uploads[query["upload_id"]]
        self.jobs.counts["bytes_uploaded"] += len(body)
        if upload.outcome:
            return upload.outcome
        whole = f"bytes 0-{len(body) - 1}/{len(body)}"
        found = re.fullmatch(r"bytes (?:\*|(\d+)-(\d+))/(?:\*|(\d+))", headers.get("content-range", whole))
        if not found:
            raise ApiError("Failed to parse Content-Range header")
        start, end = (int(found[1]), int(found[2]) + 1) if found[1] else (0, 0)
        size, kept = int(found[3]) if found[3] else upload.size, len(upload.data)
        require(end - start == len(body), "Content-Range differs from the length of the body")
        require(upload.size in (None, size) and (size is None or max(end, kept) <= size), "The total size is wrong")
        require(start <= kept, f"The chunk starts at {start}, but only {kept} bytes have arrived")
        require(end == size or len(body) % CHUNK == 0, f"A chunk before the last must be a multiple of {CHUNK} bytes")
        if len(body) > CHUNK and self.jobs.strikes(self.jobs.faults.short_chunk):
            body = body[:CHUNK]
        upload.size = size
        upload.data += body[kept - start :]  # Bytes that have arrived before are ignored.
        if len(upload.data) != size:
            return 308, {"Range": f"bytes=0-{len(upload.data) - 1}"} if upload.data else {}, b""
        try:  # The job comes to be only now, and so does a clash of its ID.
            upload.outcome = reply(self.jobs.insert(upload.job, bytes(upload.data)))
        except ApiError as error:
            upload.outcome = reply(error.body(), error.code)
        upload.data.clear()
        return upload.outcome


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def __getattr__(self, name: str) -> object:
        # Catches every method, since the base class would answer unknown ones with a retryable 501.
        if name.startswith("do_"):
            return self.respond
        raise AttributeError(name)

    def log_message(self, format: str, *args: object) -> None:
        pass

    def handle(self) -> None:
        with suppress(ConnectionError):  # Tests kill their clients.
            super().handle()

    def dispatch(self) -> Reply | None:
        headers = {name.lower(): value.strip() for name, value in self.headers.items()}
        length = headers.get("content-length", "" if self.command in ("PUT", "POST", "PATCH") else "0")
        if not length.isdecimal() or "transfer-encoding" in headers:
            self.close_connection = True
            return reply(ApiError("Content-Length is needed", status=(411, "INVALID_ARGUMENT")).body(), 411)
        body = self.rfile.read(int(length))
        if len(body) < int(length):
            return None
        if not self.path.startswith("/control/"):
            time.sleep(self.server.jobs.faults.delay)
        with self.server.lock:
            return self.server.route(self.command, self.path, headers, body)

    def respond(self) -> None:
        if not (answer := self.dispatch()):
            self.close_connection = True
            return
        status, headers, body = answer
        self.send_response(status)
        for name, value in (headers | ({} if status == 204 else {"Content-Length": str(len(body))})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
