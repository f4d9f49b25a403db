"""Times opening a table after many commits, for Spanwise and for Python's deltalake.

Usage: python benches/commits.py SPANWISE_BINARY [COMMITS]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from deltalake import DeltaTable
from timing import timed


def main() -> None:
    commits = int(sys.argv[2]) if sys.argv[2:] else 10_000
    with tempfile.TemporaryDirectory() as scratch:
        project, run = Path(scratch), [sys.argv[1], "-C", scratch, "run"]
        (project / "spanwise.toml").write_text('[sources.a]\ntype = "files"\npath = "a.csv"\n')
        for commit in range(1, commits + 1):
            (project / "a.csv").write_text(f"v\n{commit}\n")
            subprocess.run(run, check=True, stdout=subprocess.DEVNULL)
            if commit in (10, commits):
                ours = statistics.median(timed(run)[0] for _ in range(9))
                began = time.perf_counter()
                DeltaTable(project / "warehouse" / "a").file_uris()
                theirs = time.perf_counter() - began
                print(f"{commit:,} commits: spanwise run {ours:.3f} s, deltalake {theirs:.3f} s", flush=True)


if __name__ == "__main__":
    main()
    os._exit(0)
