"""Times a run with nothing to do against Python's deltalake merely opening the same tables.

Usage: python benches/idle.py SPANWISE_BINARY
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path

from deltalake import DeltaTable

MODELS = 50
DAYS = 3650
LAPS = 5


def make_project(project: Path) -> None:
    """Ten chains of five daily models over one source, with a row and so a file in every span."""
    days = [date(2015, 1, 1) + timedelta(n) for n in range(DAYS)]
    (project / "data").mkdir()
    for day in days:
        (project / "data" / f"{day}.csv").write_text(f"t,v\n{day} 12:00:00,{day.day}\n")
    entries = [
        f'[sources.a]\ntype = "files"\npath = "data/{{{{ ds }}}}.csv"\ntime = "t"\nevery = "day"\nthrough = {days[-1]}'
    ]
    for n in range(MODELS):
        sql = f"SELECT date_trunc('day', t) AS t, sum(v) + {n} AS v FROM {f'm{n - 1}' if n % 5 else 'a'} GROUP BY 1"
        entries.append(f'[models.m{n}]\ntime = "t"\nsql = "{sql}"')
    (project / "spanwise.toml").write_text("\n".join(entries))


def median_seconds(work: Callable[[], object]) -> float:
    laps = []
    for _ in range(LAPS):
        began = time.perf_counter()
        work()
        laps.append(time.perf_counter() - began)
    return statistics.median(laps)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch)
        make_project(project)

        def run() -> str:
            return subprocess.check_output([sys.argv[1], "-C", scratch, "run"], text=True)

        run()
        assert run().count("up to date") == MODELS + 1
        ours = median_seconds(run)
        theirs = median_seconds(lambda: [DeltaTable(project / "warehouse" / f"m{n}") for n in range(MODELS)])
        print(f"spanwise run {ours:.3f} s, deltalake open {theirs:.3f} s: {ours / theirs:.2f} of its time")


if __name__ == "__main__":
    main()
