"""A backfill with jobs of about a second: here on two cores, and on executors that are each held to one core.

Usage: python benches/executors.py SPANWISE_BINARY [ROWS_A_DAY]

The binary needs the feature `cluster`. The warehouse is a folder that all processes share.
"""

import os
import secrets
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Timer

from scale import MODELS, synthetic
from timing import timed

DAYS, LAPS = 30, 3
Process = subprocess.Popen[str]


@contextmanager
def cluster(executors: int) -> Iterator[tuple[list[str], list[Process]]]:
    """The options that use it, and its executors."""
    with ExitStack() as stack:

        def start(*command: str) -> tuple[Process, str]:
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(process.kill)
            return process, next(iter(process.stdout or [])).split()[-1]

        _, url = start(sys.argv[1], "cluster", "scheduler")
        executor = [sys.argv[1], "cluster", "executor", "--scheduler", url, "--jobs=1"]
        cores = sorted(os.sched_getaffinity(0))[:executors]
        processes = [start("taskset", "-c", str(core), *executor)[0] for core in cores]
        time.sleep(1)  # They register at their first poll.
        yield ["--cluster", url], processes


def main(folder: Path) -> None:
    rows = int(sys.argv[2]) if sys.argv[2:] else 7_000_000
    (folder / "spanwise.toml").write_text(synthetic(rows, DAYS, True, 1) + MODELS)

    def backfill(options: list[str]) -> float:
        shutil.rmtree(folder / "warehouse", ignore_errors=True)
        return timed([sys.argv[1], "run", *options], folder=folder)[0]

    with cluster(1) as (on_one, _), cluster(2) as (on_two, executors):
        laps = [[backfill(options) for options in (["--jobs=2"], on_one, on_two)] for _ in range(LAPS)]
        local, one, two = map(statistics.median, zip(*laps, strict=True))
        stored = sum(file.stat().st_size for file in (folder / "warehouse" / "orders").glob("*.parquet"))
        print(f"{DAYS} days of {rows:,} rows, {stored / 1e9:.2f} GB of Parquet")
        print(f"local {local:.2f} s | one executor {one:.2f} s | two executors {two:.2f} s")
        print(f"two executors: {local / two:.0%} of the local throughput, {one / two:.2f} times one executor's")
        Timer(two - 2, executors[0].kill).start()
        print(f"with one killed 2 s before the end: {backfill(on_two) - two:.1f} s longer")


if __name__ == "__main__":
    os.environ["SPANWISE_TOKEN"] = secrets.token_hex(32)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
