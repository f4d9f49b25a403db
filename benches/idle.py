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
        print(f"spanwise run, as a process: {ours:.3f} s")
        tables = [str(project / "warehouse" / f"m{n}") for n in range(MODELS)]
        script = "import sys, deltalake; [deltalake.DeltaTable(table) for table in sys.argv[1:]]"
        # The constructor alone reads no file list; that happens on first use.
        peers: dict[str, Callable[[], object]] = {
            "opened with their file lists, in this process": lambda: [DeltaTable(t).file_uris() for t in tables],
            "constructors alone, as a process": lambda: subprocess.check_call([sys.executable, "-c", script, *tables]),
            "constructors alone, in this process": lambda: [DeltaTable(t) for t in tables],
        }
        for name, peer in peers.items():
            theirs = median_seconds(peer)
            print(f"deltalake, {name}: {theirs:.3f} s; the run takes {ours / theirs:.2f} of that")


if __name__ == "__main__":
    main()
