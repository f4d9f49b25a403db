"""Times long statements over tiny tables, each at two sizes, to show how planning grows with the text.

Usage: python benches/planning.py SPANWISE_BINARY
"""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from timing import timed

LAPS = 3
STATEMENTS: dict[str, tuple[Callable[[int], str], list[int]]] = {
    "full joins": (lambda n: "SELECT id FROM t" + "".join(f" FULL JOIN t t{i} USING (id)" for i in range(n)), [15, 60]),
    "nested coalesces": (lambda n: f"SELECT {'coalesce(' * n}x{', x + id)' * n} FROM t", [20, 80]),
    "terms of a sum": (lambda n: f"SELECT {' + '.join(f'id * {i}' for i in range(n))} FROM t", [500, 2000]),
    "columns under *": (lambda n: f"SELECT * FROM wide{n}", [1000, 4000]),
}


def make_project(project: Path) -> None:
    files = {"t": "id,x\n1,\n2,5\n"}
    for width in STATEMENTS["columns under *"][1]:
        files[f"wide{width}"] = ",".join(f"c{n}" for n in range(width)) + "\n" + ",".join(map(str, range(width)))
    for name, text in files.items():
        (project / f"{name}.csv").write_text(text)
    entries = (f'[sources.{name}]\ntype = "files"\npath = "{name}.csv"\n' for name in files)
    (project / "spanwise.toml").write_text("".join(entries))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        make_project(Path(scratch))
        spanwise = [sys.argv[1], "-C", scratch]
        subprocess.check_output([*spanwise, "run"])
        for name, (statement, sizes) in STATEMENTS.items():
            for size in sizes:
                laps = [timed([*spanwise, "sql", "--format", "csv", statement(size)]) for _ in range(LAPS)]
                seconds = statistics.median(seconds for seconds, _ in laps)
                print(f"{size:5} {name:17} {seconds:.3f} s, {max(megabytes for _, megabytes in laps):.0f} MB")


if __name__ == "__main__":
    main()
