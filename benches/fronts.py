"""A large run and two large queries through each front, beside the command line.

Usage: cargo build --release --workspace --bins --examples && python benches/fronts.py target/release/spanwise
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.request import Request, urlopen

import pyarrow as pa
from scale import MODELS, synthetic

ROOT = Path(__file__).resolve().parents[1]
sys.path += [str(ROOT / "python"), str(ROOT / "testdata" / "stress")]
import spanwise
from serve import serve

DAYS, ROWS_A_DAY, LAPS = 60, 1_000_000, 5
QUERIES = {
    "a grouping": "SELECT product_id, count(*), sum(quantity * unit_price), avg(discount) FROM orders GROUP BY 1",
    "7.5 million rows out": "SELECT order_id, order_time, customer_id, unit_price FROM orders WHERE quantity = 1",
}


def compare(work: str, fronts: dict[str, Callable[[], object]], reset: Callable[[], object] = lambda: None) -> None:
    laps: dict[str, list[float]] = {front: [] for front in fronts}
    answers = set()
    for _ in range(LAPS):
        for front, call in fronts.items():
            reset()
            os.sync()
            began = time.perf_counter()
            answers.add(call())
            laps[front].append(time.perf_counter() - began)
    assert len(answers) == 1, f"the answers differ: {answers}"
    seconds = {front: statistics.median(own) for front, own in laps.items()}
    cells = (f"{front} {own:.2f} s ({own / seconds['command line'] - 1:+.0%})" for front, own in seconds.items())
    print(f"{work:22}", " | ".join(cells), flush=True)


def main(binary: Path, folder: Path) -> None:
    os.environ |= {"SPANWISE_BINARY": str(binary), "PATH": f"{binary.parent}{os.pathsep}{os.environ['PATH']}"}
    (folder / "spanwise.toml").write_text(synthetic(ROWS_A_DAY, DAYS, True, 1) + MODELS)
    command, rust = [str(binary), "-C", str(folder)], [str(binary.parent / "examples" / "rust_front"), str(folder)]
    project = spanwise.Project(folder)

    def command_line(query: str) -> int:
        with subprocess.Popen([*command, "sql", "--format=arrow", query], stdout=subprocess.PIPE) as process:
            return len(pa.ipc.open_stream(process.stdout).read_all())

    with serve(folder, "--no-schedule") as server:

        def http_run() -> bool:
            job = server.submit("run")
            while (state := server.call("GET", job)["state"]) in ("queued", "running"):
                time.sleep(0.05)
            return bool(state == "succeeded")

        def http(query: str) -> int:
            body = json.dumps({"query": query, "format": "arrow"}).encode()
            with urlopen(Request(f"{server.url}/api/sql", body, {"Authorization": f"Bearer {server.token}"})) as reply:
                return len(pa.ipc.open_stream(reply).read_all())

        runs: dict[str, Callable[[], object]] = {
            "command line": lambda: subprocess.call([*command, "run"], stdout=subprocess.DEVNULL) == 0,
            "Rust": lambda: subprocess.call(rust) == 0,
            "Python": lambda: project.run().succeeded,
            "HTTP": http_run,
        }
        compare("a run", runs, lambda: shutil.rmtree(folder / "warehouse", ignore_errors=True))
        askers: dict[str, Callable[[str], int]] = {
            "command line": command_line,
            "Rust": lambda query: int(subprocess.check_output([*rust, query])),
            "Python": lambda query: len(project.sql(query)),
            "HTTP": http,
        }
        for name, query in QUERIES.items():
            compare(name, {front: partial(ask, query) for front, ask in askers.items()})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).resolve(), Path(scratch))
