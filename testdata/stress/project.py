"""The project that the stress tests share, and what another Delta client sees of it.

Every row names its file, that file's generation and its own place in it, so a span shows which writes it is made of.
"""

import csv
import os
import subprocess
import sys
import tempfile
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from datetime import date, timedelta
from pathlib import Path
from typing import Any, NoReturn

from deltalake import DeltaTable

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "servers"))
from stores import store

DAYS = [str(date(2025, 1, 24) + timedelta(days)) for days in range(16)]
# The days that each file has rows in. Those of the split source overlap.
FILES = {f"daily/{day}": [day] for day in DAYS} | {f"split/{n}": DAYS[2 * n : 2 * n + 6] for n in range(6)}
TABLES = {"daily": "daily", "split": "split", "daily_model": "daily", "split_model": "split", "monthly": "daily"}
CONFIG = """
[sources.daily]
type = "files"
path = "daily/{{ ds }}.csv"
time = "t"
every = "day"
start = "2025-01-01"
through = "2025-02-28"

[sources.split]
type = "files"
path = "split/*.csv"
time = "t"
every = "day"
through = "2025-02-08"

[models.daily_model]
time = "t"
sql = "SELECT t, file, generation, n, n * 2 AS twice FROM daily"

[models.split_model]
time = "t"
sql = "SELECT t, file, generation, n, n * 2 AS twice FROM split"

[models.monthly]
time = "t"
every = "month"
sql = "SELECT t, file, generation, n FROM daily_model"

[exports.out]
from = "daily_model"
type = "files"
path = "out/{{ ds }}.csv"
"""
# The generation of each file's rows in each span.
State = dict[tuple[str, str], int]


def require(holds: object, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


def row_count(generation: int) -> int:
    """Rows a day in a file; no two generations in a row have the same."""
    return 20 + generation * 7 % 31


def state_of(table: str, rows: Iterable[dict[str, Any]]) -> State:
    """Fails unless what each span has of each file is one whole generation."""
    groups = defaultdict(list)
    for row in rows:
        groups[row["partition_key"], row["file"]].append((int(row["generation"]), int(row["n"])))
    for (span, file), found in groups.items():
        generation = found[0][0]
        whole = [(generation, n) for n in range(row_count(generation))]
        require(sorted(found) == whole, f"{table} {span} is torn in {file}: (generation, n) = {sorted(found)}")
    return {key: found[0][0] for key, found in groups.items()}


class Project:
    def __init__(self, folder: Path, warehouse: str) -> None:
        self.folder, self.warehouse = folder, warehouse
        self.generations = dict.fromkeys(FILES, 0)
        self.tables: dict[str, DeltaTable] = {}
        self.states: dict[tuple[str, int], State] = {}
        (folder / "spanwise.toml").write_text(f'warehouse = "{warehouse}"\n{CONFIG}')
        for file in FILES:
            self.rewrite(file)

    def rewrite(self, file: str) -> None:
        self.generations[file] += 1
        generation, path = self.generations[file], self.folder / f"{file}.csv"
        rows = (
            f"{day}T12:00:{n:02},{file},{generation},{n}\n" for n in range(row_count(generation)) for day in FILES[file]
        )
        path.parent.mkdir(exist_ok=True)
        path.write_text("t,file,generation,n\n" + "".join(rows))

    def start(self, *arguments: str) -> subprocess.Popen[str]:
        command = ["spanwise", "-C", str(self.folder), *arguments]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def finish(self, process: subprocess.Popen[str]) -> None:
        output, _ = process.communicate()
        require(process.returncode == 0, f"{process.args!r} exited with {process.returncode}:\n{output}")

    def expected(self, table: str) -> State:
        width = len("2025-01" if table == "monthly" else "2025-01-24")
        files = (file for file in FILES if file.startswith(TABLES[table]))
        return {(day[:width], file): self.generations[file] for file in files for day in FILES[file]}

    def read(self, table: str) -> State:
        # Tables stay open, since replaying a whole log each time would be quadratic, and a version is read once.
        delta = self.tables[table] if table in self.tables else DeltaTable(f"{self.warehouse}/{table}")
        delta.update_incremental()
        self.tables[table] = delta
        if (table, delta.version()) not in self.states:
            rows = delta.to_pyarrow_table(columns=["partition_key", "file", "generation", "n"])
            self.states[table, delta.version()] = state_of(table, rows.to_pylist())
        return self.states[table, delta.version()]

    def read_export(self) -> State:
        texts = {path.stem: path.read_text() for path in self.folder.glob("out/2*.csv")}
        rows = (row | {"partition_key": day} for day, text in texts.items() for row in csv.DictReader(text.split()))
        return state_of("out", rows)

    def check_converged(self) -> None:
        self.tables.clear()
        self.states.clear()
        for table in TABLES:
            found = self.read(table)
            require(found == self.expected(table), f"{table} differs: {found.items() ^ self.expected(table).items()}")
        require(self.read_export() == self.expected("daily_model"), "the export differs from its table")
        self.finish(self.start("verify"))


def play(kind: str, test: Callable[[Project], str]) -> NoReturn:
    """Runs the test on a new project and prints its verdict. Pyarrow may abort in a normal exit, so this skips it."""
    status = 0
    try:
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            if kind != "local":
                variables = stack.enter_context(store(kind))
                os.environ.clear()
                os.environ.update(variables)
            root = folder if kind == "local" else os.environ["STORE"]
            print(test(Project(Path(folder), f"{root}/warehouse")))
    except (Exception, KeyboardInterrupt):  # noqa: BLE001
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
