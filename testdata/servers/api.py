"""Serves on loopback whatever a page's own function answers.

Usage: python api.py FILE COMMAND...

FILE defines `answer(request)`, which returns a body, or a status, headers and a body. A body that is not text is sent
as JSON. The command runs with PORT set.
"""

import json
import os
import runpy
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote


@dataclass
class Request:
    target: str
    path: str
    query: dict[str, str]
    headers: Message
    body: str


@contextmanager
def serve(answer: Callable[[Request], object]) -> Iterator[int]:
    """Yields the port."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            path, _, query = self.path.partition("?")
            sent = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
            reply = answer(Request(self.path, unquote(path), dict(parse_qsl(query)), self.headers, sent))
            status, headers, body = reply if isinstance(reply, tuple) else (200, {}, reply)
            content = (body if isinstance(body, str) else json.dumps(body)).encode()
            self.send_response(status)
            for name, value in (headers | {"Content-Length": str(len(content))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_POST = do_GET

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


if __name__ == "__main__":
    with serve(runpy.run_path(sys.argv[1])["answer"]) as port:
        status = subprocess.call(sys.argv[2:], env=os.environ | {"PORT": str(port)})
    sys.exit(status)
