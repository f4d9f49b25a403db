"""What the tests of `spanwise serve` share: a project's folder, a server on a free port, and a client."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

TOKEN = "test+token/1"
# In seconds. It only ends a test that hangs.
PATIENCE = 300
# A daily source that prints data/DATE.csv. It waits for as long as there is a file data/DATE.hold.
SOURCE = """
[sources.orders]
type = "command"
run = ["sh", "-c", "while [ -e $0.hold ]; do sleep 0.05; done; cat $0.csv", "data/{{ ds }}"]
format = "csv"
time = "t"
every = "day"
start = "2025-02-01"

[models.daily]
time = "day"
sql = "SELECT date_trunc('day', t) AS day, sum(v) AS v FROM orders GROUP BY 1"
"""


def expect(found: object, wanted: object) -> None:
    assert found == wanted, f"expected {wanted!r}, but found {found!r}"


def until(find: Callable[[], T | None]) -> T:
    deadline, pause = time.monotonic() + PATIENCE, 0.02
    while not (found := find()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause := min(1.5 * pause, 0.25))
    return found


@contextmanager
def project(config: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "data").mkdir()
        (Path(name) / "spanwise.toml").write_text(config)
        yield Path(name)


def write_day(folder: Path, day: str, *values: object) -> None:
    """In one step, so that no job reads half of it."""
    staged = folder / f"data/.{day}"
    staged.write_text("t,v\n" + "".join(f"{day}T12:00:00,{value}\n" for value in values))
    staged.replace(folder / f"data/{day}.csv")


@dataclass
class Reply:
    status: int
    headers: HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


class Server:
    def __init__(self, folder: Path, process: subprocess.Popen[str], token: str | None) -> None:
        self.folder, self.process = folder, process
        self.url = self.printed("Listening on ")
        self.token = token or self.printed("Token: ")
        # Gets the method, the path and the reply of each call.
        self.on_reply: Callable[[str, str, Reply], None] = lambda *_: None

    def printed(self, label: str) -> str:
        """The rest of the server's next line of output."""
        assert self.process.stdout
        line = self.process.stdout.readline()
        assert line.startswith(label), f"expected {label!r}, but the server printed {line!r}"
        return line.removeprefix(label).strip()

    def send(self, method: str, path: str, body: object = None, headers: dict[str, str] | None = None) -> Reply:
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {self.token}"} if headers is None else headers
        with closing(HTTPConnection(self.url.removeprefix("http://"), timeout=PATIENCE)) as connection:
            connection.request(method, path, content, headers)
            response = connection.getresponse()
            reply = Reply(response.status, response.headers, response.read())
        self.on_reply(method, path, reply)
        return reply

    def call(self, method: str, path: str, body: object = None, status: int = 200) -> Any:
        reply = self.send(method, path, body)
        assert reply.status == status, f"{method} {path} {body!r:.200} gave {reply.status}: {reply.body!r:.500}"
        return reply.json()

    def sql(self, query: str) -> Any:
        return self.call("POST", "/api/sql", {"query": query})

    def submit(self, command: str, **rest: object) -> str:
        """Returns the job's path."""
        return f"/api/jobs/{self.call('POST', '/api/jobs', {'command': command, **rest}, 202)['id']}"

    def wait(self, path: str, state: str) -> Any:
        """Returns the job once it has ended, which must be in this state."""
        job = until(lambda: (job := self.call("GET", path))["ended_at"] and job)
        assert job["state"] == state, f"expected a job that {state}, but found {job}"
        return job

    def ended_jobs(self) -> list[Any]:
        """The oldest comes first."""
        return [job for job in reversed(self.call("GET", "/api/jobs")["jobs"]) if job["ended_at"]]

    def metrics(self) -> dict[str, int]:
        lines = self.send("GET", "/metrics").body.decode().splitlines()
        return {name: int(value) for name, value in (line.split() for line in lines if not line.startswith("#"))}


@contextmanager
def serve(folder: Path, *options: str, token: str | None = TOKEN) -> Iterator[Server]:
    command = ["spanwise", "-C", str(folder), "serve", "--listen", "127.0.0.1:0", *options]
    variables = os.environ | {"SPANWISE_TOKEN": token or ""}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            yield Server(folder, process, token)
        except Exception as error:
            log.seek(0)
            error.add_note(f"The end of the server's log:\n{log.read()[-2000:]}")
            raise
        finally:
            process.kill()
