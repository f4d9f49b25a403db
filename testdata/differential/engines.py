"""The same tables in Spanwise and in DuckDB, and the answers of both to a list of queries.

    with Engines({"t": pa.table({"x": [1, 2]})}, zone="Europe/Berlin") as engines:
        for outcome in engines.compare(["SELECT x / 2 FROM t"]):
            print(outcome.verdict, outcome)

The binary is $SPANWISE, or `spanwise` on the path. Tables hold only types that a warehouse stores.
"""

import os
import re
import subprocess
import tempfile
import warnings
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from compare import Answer, Refusal, Result, Verdict, judge, same_rows, show, unmatched

Tables = Mapping[str, pa.Table]
BINARY = os.environ.get("SPANWISE", "spanwise")
ERROR = re.compile(r"^error: statement (\d+): (.*(?:\n  hint:.*)*)", re.MULTILINE)
# Spanwise is killed if one batch of statements takes longer.
BATCH_SECONDS = 120
BATCH_SIZE = 500

# The way that DuckDB advises instead binds each query twice, which costs more than copying a few rows.
warnings.filterwarnings("ignore", "Arrow output on a DB-API result")


class DuckDB:
    def __init__(self, tables: Tables, zone: str = "UTC") -> None:
        self.tables = dict(tables)
        self.zone = zone
        self.connect()

    def connect(self) -> None:
        self.connection = duckdb.connect(config={"threads": 1, "memory_limit": "1GB"})
        self.connection.execute(f"SET TimeZone = '{self.zone}'")
        for name, table in self.tables.items():
            self.connection.from_arrow(table).create(name)

    def add(self, name: str, table: pa.Table) -> None:
        self.tables[name] = table
        self.connection.from_arrow(table).create(name)

    def table(self, query: str) -> pa.Table:
        return self.connection.execute(query).to_arrow_table()

    def answer(self, query: str) -> Answer:
        try:
            return Result.of(self.table(query))
        except (duckdb.Error, pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(error, duckdb.FatalException | duckdb.InternalException):
                self.connect()
            return Refusal(str(error).partition("\n")[0])

    def unoptimised_answer(self, query: str) -> Answer:
        self.connection.execute("PRAGMA disable_optimizer")
        answer = self.answer(query)
        self.connection.execute("PRAGMA enable_optimizer")
        return answer


class Spanwise:
    """A project in `folder` with a source for each table. `settings` has more lines for a source's entry."""

    def __init__(self, folder: Path, tables: Tables, zone: str, settings: Mapping[str, str] | None = None) -> None:
        self.folder = folder
        self.sources = f'timezone = "{zone}"\n'
        for name, table in tables.items():
            pq.write_table(table, folder / f"{name}.parquet")
            self.sources += f'[sources.{name}]\ntype = "files"\npath = "{name}.parquet"\n'
            self.sources += (settings or {}).get(name, "") + "\n"
        (folder / "spanwise.toml").write_text(self.sources)
        loaded = self.command("run")
        if tables and loaded.returncode != 0:
            raise RuntimeError(f"the tables did not load:\n{loaded.stdout.decode()}{loaded.stderr.decode()}")

    def command(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[bytes]:
        command = [BINARY, "-C", str(self.folder), *arguments]
        try:
            return subprocess.run(
                command, input=stdin.encode(), capture_output=True, timeout=BATCH_SECONDS, check=False
            )
        except subprocess.TimeoutExpired as late:
            return subprocess.CompletedProcess(command, -9, late.stdout or b"", (late.stderr or b"") + b"\ntimed out")

    def answers(self, queries: Sequence[str]) -> list[Answer]:
        """If the process dies, the statement that it had reached is blamed only if it also dies alone."""
        answers: list[Answer] = []
        while len(answers) < len(queries):
            batch = queries[len(answers) : len(answers) + BATCH_SIZE]
            given, ending = self.batch(batch)
            answers += given
            if len(given) < len(batch):
                alone, ending = self.batch([batch[len(given)]])
                answers += alone or [Refusal(f"internal error: the process gave no answer: {ending}")]
        return answers

    def batch(self, queries: Sequence[str]) -> tuple[list[Answer], str]:
        """The answers up to the first statement that has none, and how the process ended."""
        script = "".join(f"{query}\n;\n" for query in queries)
        done = self.command("sql", "--keep-going", "--format", "arrow", stdin=script)
        messages = done.stderr.decode(errors="replace")
        if done.returncode == 2 and not done.stdout and not ERROR.search(messages):
            raise RuntimeError(f"{BINARY} did not start: {messages}")
        errors = {int(number): message for number, message in ERROR.findall(messages)}
        streams = pa.BufferReader(done.stdout)
        answers: list[Answer] = []
        for number in range(1, len(queries) + 1):
            if number in errors:
                answers.append(Refusal(errors[number]))
                continue
            try:
                answers.append(Result.of(pa.ipc.open_stream(streams).read_all()))
            except (pa.ArrowException, OSError):
                break
        return answers, f"status {done.returncode}, {messages[-200:].strip()}"


@dataclass(frozen=True)
class Outcome:
    query: str
    verdict: Verdict
    ours: Answer
    theirs: Answer

    def __str__(self) -> str:
        ours = self.ours
        theirs = self.theirs
        note = ""
        if isinstance(ours, Result) and isinstance(theirs, Result) and max(len(ours.rows), len(theirs.rows)) > 6:
            extra, missing = unmatched(ours.rows, theirs.rows)
            if extra or missing:
                note = f"\n  (only the rows that differ, of {len(ours.rows)} and {len(theirs.rows)})"
                ours = Result(ours.names, extra)
                theirs = Result(theirs.names, missing)
        return f"{self.verdict.value}: {self.query}\n  Spanwise: {show(ours)}\n  DuckDB:   {show(theirs)}{note}"


class Engines:
    def __init__(self, tables: Tables, zone: str = "UTC", settings: Mapping[str, str] | None = None) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="differential-")
        self.duckdb = DuckDB(tables, zone)
        self.spanwise = Spanwise(Path(self.folder.name), tables, zone, settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.duckdb.connection.close()
        self.folder.cleanup()

    def compare(self, queries: Sequence[str], ordered: Container[str] = ()) -> list[Outcome]:
        """Rows are multisets, but for the queries in `ordered`."""
        answers = zip(queries, self.spanwise.answers(queries), strict=True)
        return [self.outcome(query, ours, query in ordered) for query, ours in answers]

    def outcome(self, query: str, ours: Answer, ordered: bool = False) -> Outcome:
        """DuckDB is unsure if it gives our rows without its optimiser, and others with it."""
        theirs = self.duckdb.answer(query)
        verdict = judge(ours, theirs, ordered)
        if verdict is Verdict.DISAGREE and isinstance(ours, Result):
            plain = self.duckdb.unoptimised_answer(query)
            if isinstance(plain, Result) and same_rows(ours, plain, ordered):
                verdict = Verdict.DUCKDB_UNSURE
        return Outcome(query, verdict, ours, theirs)
