"""A strict, in-memory fake of the parts of the Google Cloud Storage XML API that object_store uses.

Usage: python gcs.py PORT BUCKET TOKEN

Given a service account key, object_store signs its own JWT and contacts no other host. TOKEN is the
key ID that JWT must name. The signature is not verified, so any throwaway RSA-2048 key will do:

    GOOGLE_BASE_URL=http://127.0.0.1:PORT
    GOOGLE_SERVICE_ACCOUNT_KEY={"private_key":"PEM","private_key_id":"TOKEN","client_email":"test@example.invalid"}

`disable_oauth` is refused, because with it reads carry no credentials at all.
"""

import base64
import hashlib
import json
import re
import sys
import threading
import time
import uuid
from dataclasses import dataclass, field
from email.utils import formatdate, parsedate_to_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote
from xml.etree import ElementTree
from xml.sax.saxutils import escape

PAGE_SIZE = 100  # Google's is 1000; a small page makes tests follow continuation tokens.
MIN_PART_SIZE = 5 * 1024 * 1024
MATCH = "x-goog-if-generation-match"
ATTRIBUTES = r"cache-control|content-(type|disposition|encoding|language)|x-goog-(meta-.+|storage-class)"
CONDITIONS = rf"{MATCH}|if-(none-)?match|if-(un)?modified-since"
LIST_QUERY = {"list-type", "prefix", "delimiter", "start-after", "continuation-token", "max-keys"}

Headers = dict[str, str]
Reply = tuple[int, Headers, bytes]


class ApiError(Exception):
    """Carries an HTTP status, an error code and a message."""


@dataclass
class Blob:
    data: bytes
    etag: str
    generation: int
    attributes: Headers

    @property
    def modified(self) -> int:
        return self.generation // 1_000_000

    def headers(self) -> Headers:
        date = formatdate(self.modified, usegmt=True)
        return {"ETag": self.etag, "Last-Modified": date, "x-goog-generation": str(self.generation)}


@dataclass
class Upload:
    attributes: Headers
    parts: dict[int, tuple[str, bytes]] = field(default_factory=dict)


def require(condition: object, message: str, status: int = 400, code: str = "InvalidArgument") -> None:
    if not condition:
        raise ApiError(status, code, message)


def number(text: str) -> int:
    require(re.fullmatch(r"[0-9]{1,20}", text), f"Not a number: {text!r}")
    return int(text)


def md5_etag(data: bytes) -> str:
    return f'"{hashlib.md5(data, usedforsecurity=False).hexdigest()}"'


def tags(**values: object) -> str:
    return "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in values.items())


def xml(root: str, content: str, status: int = 200, headers: Headers | None = None) -> Reply:
    body = f'<?xml version="1.0" encoding="UTF-8"?><{root}>{content}</{root}>'
    return status, {"Content-Type": "application/xml", **(headers or {})}, body.encode()


def check_conditions(blob: Blob | None, headers: Headers) -> bool:
    """Raise if a precondition fails; return whether the client's copy is current."""
    failed = (412, "PreconditionFailed")
    if MATCH in headers:
        require(number(headers[MATCH]) == (blob.generation if blob else 0), "Generation differs", *failed)
    if blob is None:
        return False
    etags = {"*", blob.etag}
    if "if-match" in headers:
        require(etags & {tag.strip() for tag in headers["if-match"].split(",")}, "ETag differs", *failed)
    elif since := headers.get("if-unmodified-since"):
        require(blob.modified <= parsedate_to_datetime(since).timestamp(), "Modified since", *failed)
    if "if-none-match" in headers:
        return any(tag.strip() in etags for tag in headers["if-none-match"].split(","))
    since = headers.get("if-modified-since")
    return since is not None and blob.modified <= parsedate_to_datetime(since).timestamp()


def download(blob: Blob, headers: Headers) -> Reply:
    if check_conditions(blob, headers):
        return 304, blob.headers(), b""
    reply, size = blob.attributes | blob.headers(), len(blob.data)
    if "range" not in headers:
        return 200, reply, blob.data
    require(re.fullmatch(r"bytes=(\d+-\d*|-\d+)", headers["range"]), "Expected one byte range")
    first, last = headers["range"].removeprefix("bytes=").split("-")
    start = int(first) if first else max(size - int(last), 0)
    end = min(int(last) + 1, size) if first and last else size
    require(start < end, "The range holds no bytes", 416, "InvalidRange")
    return 206, reply | {"Content-Range": f"bytes {start}-{end - 1}/{size}"}, blob.data[start:end]


def authorized(header: str, token: str) -> bool:
    try:
        head, claims, signature = (base64.urlsafe_b64decode(p + "==") for p in header[7:].split("."))
        named = header.startswith("Bearer ") and json.loads(head)["kid"] == token
        return bool(named and signature and json.loads(claims)["exp"] > time.time())
    except (ValueError, KeyError, TypeError):
        return False


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, port: int, bucket: str, token: str) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.bucket, self.token = bucket, token
        self.lock = threading.Lock()  # Held across `route`, so a check and its write are atomic.
        self.blobs: dict[str, Blob] = {}
        self.uploads: dict[tuple[str, str], Upload] = {}
        self.generation = 0

    def route(self, method: str, key: str, query: dict[str, str], headers: Headers, body: bytes) -> Reply:
        def allow(pattern: str = "") -> None:
            # Ignoring a header that changes a request's meaning would hide a client's mistake.
            for name in headers:
                if name.startswith(("x-goog-", "if-")):
                    require(re.fullmatch(pattern, name), f"Unsupported header: {name}")

        attributes = {name: value for name, value in headers.items() if re.fullmatch(ATTRIBUTES, name)}
        if not key:
            allow()
            require(method == "GET" and query.get("list-type") == "2", "Unsupported bucket request")
            require(query.keys() <= LIST_QUERY, f"Unsupported query: {sorted(query)}")
            return self.listing(query)
        require(len(key.encode()) <= 1024 and not re.search(r"[\r\n]|^\.\.?$", key), "Invalid object name")
        match method, sorted(query):
            case "PUT", []:
                allow(f"{ATTRIBUTES}|{MATCH}")
                check_conditions(self.blobs.get(key), headers)
                return 200, self.store(key, body, md5_etag(body), attributes).headers(), b""
            case "GET" | "HEAD", [] | ["generation"]:
                allow(CONDITIONS)
                return download(self.blob(key, query.get("generation")), headers)
            case "DELETE", []:
                allow(MATCH)
                check_conditions(self.blob(key), headers)
                del self.blobs[key]
                return 204, {}, b""
            case "POST", ["uploads"]:
                allow(ATTRIBUTES)  # Multipart uploads take no preconditions.
                require(not body, "Unexpected body")
                upload_id = uuid.uuid4().hex
                self.uploads[key, upload_id] = Upload(attributes)
                return xml("InitiateMultipartUploadResult", tags(Bucket=self.bucket, Key=key, UploadId=upload_id))
            case ("PUT", ["partNumber", "uploadId"]) | ("POST" | "DELETE", ["uploadId"]):
                allow()
                upload = self.uploads.get((key, query["uploadId"]))
                if upload is None:
                    raise ApiError(404, "NoSuchUpload", "Unknown upload")
                if method == "PUT":
                    index, etag = number(query["partNumber"]), md5_etag(body)
                    require(1 <= index <= 10_000, "Part number out of range")
                    upload.parts[index] = etag, body
                    return 200, {"ETag": etag}, b""
                reply: Reply = self.complete(key, upload, body) if method == "POST" else (204, {}, b"")
                del self.uploads[key, query["uploadId"]]
                return reply
        raise ApiError(400, "InvalidArgument", f"Unsupported request: {method} {sorted(query)}")

    def blob(self, key: str, generation: str | None = None) -> Blob:
        blob = self.blobs.get(key)
        if blob is None or (generation is not None and number(generation) != blob.generation):
            raise ApiError(404, "NoSuchKey", "Unknown object")
        return blob

    def store(self, key: str, data: bytes, etag: str, attributes: Headers) -> Blob:
        self.generation = max(self.generation + 1, time.time_ns() // 1000)
        self.blobs[key] = Blob(data, etag, self.generation, attributes)
        return self.blobs[key]

    def complete(self, key: str, upload: Upload, body: bytes) -> Reply:
        root = ElementTree.fromstring(body)
        parts = [(number(p.findtext("{*}PartNumber", "")), p.findtext("{*}ETag")) for p in root.findall("{*}Part")]
        require(parts and root.tag.endswith("CompleteMultipartUpload"), "Expected a list of parts")
        indexes = [index for index, _ in parts]
        require(indexes == sorted(set(indexes)), "Parts must ascend", code="InvalidPartOrder")
        for index, etag in parts:
            require(index in upload.parts and upload.parts[index][0] == etag, "Unknown part", code="InvalidPart")
        chunks = [upload.parts[index][1] for index in indexes]
        require(all(len(c) >= MIN_PART_SIZE for c in chunks[:-1]), "Part under 5 MiB", code="EntityTooSmall")
        # An assembled object has no MD5, so its ETag is opaque.
        blob = self.store(key, b"".join(chunks), f'"{uuid.uuid4().hex}-{len(chunks)}"', upload.attributes)
        content = tags(Bucket=self.bucket, Key=key, ETag=blob.etag)
        return xml("CompleteMultipartUploadResult", content, headers=blob.headers())

    def listing(self, query: dict[str, str]) -> Reply:
        prefix, delimiter, after = (query.get(name, "") for name in ("prefix", "delimiter", "start-after"))
        limit = min(number(query.get("max-keys", str(PAGE_SIZE))), PAGE_SIZE)
        resume = bytes.fromhex(query.get("continuation-token", "")).decode()
        entries: dict[str, Blob | None] = {}
        for key, stored in self.blobs.items():
            if key.startswith(prefix) and key > after:
                cut = key.find(delimiter, len(prefix)) if delimiter else -1
                entries[key if cut < 0 else key[: cut + len(delimiter)]] = stored if cut < 0 else None
        # Code point order equals the UTF-8 byte order that Google lists in.
        names = sorted(name for name in entries if name >= resume)
        objects, prefixes = "", ""
        for name in names[:limit]:
            if blob := entries[name]:
                date = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(blob.modified))
                date += f".{blob.generation // 1000 % 1000:03}Z"
                row = tags(Key=name, Generation=blob.generation, LastModified=date, ETag=blob.etag, Size=len(blob.data))
                objects += f"<Contents>{row}</Contents>"
            else:
                prefixes += f"<CommonPrefixes>{tags(Prefix=name)}</CommonPrefixes>"
        more = len(names) > limit
        head = tags(Name=self.bucket, Prefix=prefix, KeyCount=len(names[:limit]), IsTruncated=str(more).lower())
        token = tags(NextContinuationToken=names[limit].encode().hex()) if more else ""
        return xml("ListBucketResult", head + token + objects + prefixes)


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

    def dispatch(self) -> Reply:
        headers = {name.lower(): value.strip() for name, value in self.headers.items()}
        # Until the body is read in full, the connection cannot carry another request.
        closing, self.close_connection = self.close_connection, True
        sized = "content-length" in headers or self.command not in ("PUT", "POST")
        require(sized and "transfer-encoding" not in headers, "Length needed", 411, "MissingContentLength")
        length = number(headers.get("content-length", "0"))
        body = self.rfile.read(length)
        require(len(body) == length, "The body ended early", code="IncompleteBody")
        self.close_connection = closing
        known = authorized(headers.get("authorization", ""), self.server.token)
        require(known, "Missing or wrong credentials", 401, "AuthenticationRequired")
        path, _, raw_query = self.path.partition("?")
        bucket, _, key = path.removeprefix("/").partition("/")
        require(unquote(bucket) == self.server.bucket, "Unknown bucket", 404, "NoSuchBucket")
        query = parse_qsl(raw_query, keep_blank_values=True, errors="strict")
        require(len(dict(query)) == len(query), "Repeated query parameter")
        with self.server.lock:
            return self.server.route(self.command, unquote(key, errors="strict"), dict(query), headers, body)

    def respond(self) -> None:
        try:
            status, headers, body = self.dispatch()
        except ApiError as error:
            status, headers, body = xml("Error", tags(Code=error.args[1], Message=error.args[2]), error.args[0])
        except (ValueError, ElementTree.ParseError) as error:
            status, headers, body = xml("Error", tags(Code="InvalidArgument", Message=error), 400)
        self.send_response(status)
        if status not in (204, 304):
            headers["Content-Length"] = str(len(body))
        if self.close_connection:
            headers["Connection"] = "close"
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit("usage: gcs.py PORT BUCKET TOKEN")
    Server(int(sys.argv[1]), sys.argv[2], sys.argv[3]).serve_forever()
