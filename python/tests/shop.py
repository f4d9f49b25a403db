"""A donut API on loopback that can be made to lie, fail or hang, and a project over it."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import spanwise

DAYS = [f"2025-02-{day:02}" for day in range(1, 15)]

SOURCE = """
[sources.{name}]
type = "http"
url = "http://127.0.0.1:{port}/{name}/{{{{ ds }}}}"
retries = 0
concurrency = 1
timeout = "1h"
time = "order_time"
every = "day"
start = "2025-02-01"
through = "2025-02-28"
"""

MODEL_AND_EXPORT = """
[models.hourly]
time = "date_hour"
sql = "SELECT date_trunc('hour', order_time) AS date_hour, sum(num_donuts) AS num_donuts FROM orders GROUP BY 1"

[exports.summary]
from = "hourly"
type = "files"
path = "out/{{ ds }}.csv"
"""


class Shop(ThreadingHTTPServer):
    """Each day has two orders, of 3 donuts in all."""

    def __init__(self, dir: Path) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.dir = dir
        self.corrupt: set[str] = set()
        """Days with a hundred times their donuts."""
        self.failing: list[str] = []
        """A day fails once for each time that it is here."""
        self.hanging: set[str] = set()
        """Days whose next request gets no answer."""
        self.hung = threading.Event()
        self.requests: list[str] = []
        dir.mkdir()
        self.define(self.source("orders") + MODEL_AND_EXPORT)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def source(self, name: str) -> str:
        return SOURCE.format(name=name, port=self.server_port)

    def define(self, text: str) -> None:
        with (self.dir / "spanwise.toml").open("a") as file:
            file.write(text)

    def take_requests(self) -> list[str]:
        requests, self.requests = self.requests, []
        return sorted(requests)

    def donuts(self) -> dict[str, int]:
        rows = spanwise.Project(self.dir).sql("SELECT partition_key AS day, sum(num_donuts) n FROM hourly GROUP BY 1")
        return {row["day"]: row["n"] for row in rows.to_pylist()}

    def files(self) -> set[tuple[Path, int]]:
        """Those of partitions and exports, with the time at which each was written."""
        paths = [*self.dir.glob("warehouse/*/*.parquet"), *self.dir.glob("out/*.csv")]
        return {(path.relative_to(self.dir), path.stat().st_mtime_ns) for path in paths}

    def is_in_use(self) -> bool:
        """Whether any process is running a command on the project."""
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                if b"\0-C\0" + bytes(self.dir) + b"\0" in path.read_bytes():
                    return True
        return False


class Handler(BaseHTTPRequestHandler):
    server: Shop

    def do_GET(self) -> None:
        shop, day = self.server, self.path.rpartition("/")[2]
        shop.requests.append(self.path.lstrip("/"))
        if day in shop.hanging:
            shop.hanging.remove(day)
            shop.hung.set()
            with suppress(OSError):
                self.rfile.read()  # until the client goes away
        elif day in shop.failing:
            shop.failing.remove(day)
            self.send_error(500)
        else:
            factor = 100 if day in shop.corrupt else 1
            body = json.dumps([{"order_time": f"{day}T0{n}:30:00", "num_donuts": n * factor} for n in (1, 2)]).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


def wait_until(condition: Callable[[], object]) -> None:
    """The limit only turns a hang into a failure."""
    limit = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < limit, "gave up waiting"
        time.sleep(0.1)
