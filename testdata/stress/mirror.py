"""Copies two tables at DB_URL beside writers, killing some runs, and checks that each copy is one snapshot."""

import argparse
import csv
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "servers"))
from databases import connect

POSTGRES = os.environ.get("DB_KIND") == "postgres"
WRITERS = 2  # for each table
Key = tuple[int | str, ...]


@dataclass(frozen=True)
class Table:
    name: str
    rows: int
    key: dict[str, str]
    settings: str = ""

    def key_of(self, number: int) -> Key:
        # Pairs such as (a, bc1) and (ab, c1) are alike once they are joined.
        cut = number % 3
        return (number,) if len(self.key) == 1 else ("aéc"[: cut + 1], f"{'aéc'[cut + 1 :]}{number // 3}")

    def insert(self) -> str:
        return f"INSERT INTO {self.name} VALUES ({'%s, ' * len(self.key)}%s, %s, %s)"


TABLES = [
    # Enough rows for several connections.
    Table("stress_days", 45_000, {"id": "BIGINT"}, 'time = "placed"\nevery = "day"\nthrough = "2025-02-06"\n'),
    Table("stress_pairs", 3_000, {"region": "VARCHAR(8)", "name": "VARCHAR(20)"}),
]


def require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def moment(chance: random.Random) -> datetime:
    return datetime.fromisoformat("2025-02-01") + timedelta(seconds=chance.randrange(6 * 86_400))


def create(cursor: Any, table: Table, chance: random.Random) -> None:
    key = ", ".join(f"{name} {kind}" for name, kind in table.key.items())
    others = f"placed {'TIMESTAMP' if POSTGRES else 'DATETIME'}, amount BIGINT, note VARCHAR(20)"
    cursor.execute(f"CREATE TABLE {table.name} ({key}, {others}, PRIMARY KEY ({', '.join(table.key)}))")
    rows = [(*table.key_of(number), moment(chance), 100, None) for number in range(table.rows)]
    if POSTGRES:
        with cursor.copy(f"COPY {table.name} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
    else:
        cursor.executemany(table.insert(), rows)
    cursor.execute(f"ANALYZE {'' if POSTGRES else 'TABLE'} {table.name}")


def write(table: Table, writer: int, chance: random.Random, stop: threading.Event) -> int:
    """Keeps the sum of the amounts, and returns the commits. Each writer has keys of its own, so none deadlocks."""
    amounts = dict.fromkeys(range(writer, table.rows, WRITERS), 100)
    where = " AND ".join(f"{name} = %s" for name in table.key)
    commits = 0
    with closing(connect(os.environ["DB_URL"])) as connection:
        cursor = connection.cursor()

        def update(number: int, **values: object) -> None:
            changes = ", ".join(f"{name} = %s" for name in values)
            cursor.execute(
                f"UPDATE {table.name} SET {changes} WHERE {where}", (*values.values(), *table.key_of(number))
            )

        def step(after: dict[int, int]) -> None:
            one, other = chance.sample(list(after), 2)
            new = writer + WRITERS * chance.randrange(-100, table.rows * chance.choice([1, 1, 1000]))
            action, share = chance.choice(["insert", "delete", "rekey", "move", "note", "pay"]), chance.randint(1, 999)
            if action == "insert" and new not in after:
                cursor.execute(table.insert(), (*table.key_of(new), moment(chance), share, "new"))
                after[new] = share
            elif action == "delete":
                cursor.execute(f"DELETE FROM {table.name} WHERE {where}", table.key_of(one))
                share = -after.pop(one)
            elif action == "rekey" and new not in after:
                after[new] = after.pop(one) + share
                update(one, amount=after[new], **dict(zip(table.key, table.key_of(new), strict=True)))
            elif action == "note":
                return update(one, note=chance.choice([None, "", "NULL", "é, \t'\"\\", str(share)]))
            else:
                after[one] += share
                update(one, amount=after[one], **({"placed": moment(chance)} if action == "move" else {}))
            after[other] -= share
            update(other, amount=after[other])

        while not stop.is_set():
            after = amounts.copy()
            cursor.execute("BEGIN")
            for _ in range(chance.randint(1, 4)):
                step(after)
            if chance.random() < 0.1:  # commits after transactions that began later
                stop.wait(chance.uniform(0, 0.3))
            if chance.random() < 0.15:
                cursor.execute("ROLLBACK")
            else:
                cursor.execute("COMMIT")
                amounts, commits = after, commits + 1
            stop.wait(chance.uniform(0, 0.02))  # MySQL shares a snapshot only in a quiet moment
    return commits


def spanwise(project: Path, *arguments: str) -> str:
    command = ["spanwise", "-C", str(project), *arguments]
    done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=120)
    require(done.returncode == 0, f"spanwise {' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def check_snapshot(project: Path, table: Table) -> None:
    keys = f"SELECT count(*) AS n, sum(amount) AS amount FROM {table.name} GROUP BY {', '.join(table.key)}"
    found = spanwise(project, "sql", "--format=csv", f"SELECT max(n), sum(amount) FROM ({keys}) k").split()[1]
    require(found == f"1,{100 * table.rows}", f"{table.name} is not one snapshot: rows per key and sum are {found}")


def check_equal(project: Path, table: Table, cursor: Any) -> None:
    query = f"SELECT placed, {', '.join(table.key)}, amount, coalesce(note, '-') AS note FROM {table.name}"
    cursor.execute(query)
    source = {(str(placed), *map(str, rest)) for placed, *rest in cursor.fetchall()}
    _, *rows = csv.reader(spanwise(project, "sql", "--format=csv", "--keep-formulas", query).splitlines())
    copy = {(placed[:19].replace("T", " "), *rest) for placed, *rest in rows}
    require(copy == source, f"{table.name} lacks {sorted(source - copy)[:3]} and adds {sorted(copy - source)[:3]}")


def race(project: Path, rounds: int, chance: random.Random) -> None:
    length = 0.2
    for number in range(rounds):
        # A rebuild, because only a load divides the table among connections.
        arguments = ["rebuild", TABLES[0].name, "--all"] if number % 4 == 3 else ["run"]
        while chance.random() < 0.5:
            command = ["spanwise", "-C", str(project), *arguments]
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(chance.uniform(0, length))
                process.kill()
                output = process.communicate()[0]
            require(process.returncode in (0, -9), f"a run failed before it was killed:\n{output}")
            for table in TABLES if number or process.returncode == 0 else []:
                check_snapshot(project, table)
        began = time.monotonic()
        spanwise(project, *arguments)
        length = time.monotonic() - began
        for table in TABLES:
            check_snapshot(project, table)


def stress(project: Path, cursor: Any, cdc: bool, rounds: int, seed: str) -> None:
    common = f'type = "{"postgres" if POSTGRES else "mysql"}"\nurl = "${{DB_URL}}"\ncdc = {str(cdc).lower()}\n'
    sources = [f'[sources.{table.name}]\n{common}table = "{table.name}"\n{table.settings}' for table in TABLES]
    (project / "spanwise.toml").write_text("\n".join(sources))
    for table in TABLES:
        create(cursor, table, random.Random(seed))
    stop = threading.Event()
    with ThreadPoolExecutor(len(TABLES) * WRITERS) as pool:
        writers = [
            pool.submit(write, table, writer, random.Random(f"{seed} {table.name} {writer}"), stop)
            for table in TABLES
            for writer in range(WRITERS)
        ]
        try:
            race(project, rounds, random.Random(seed))
        finally:
            stop.set()
    require(sum(writer.result() for writer in writers), "nothing was written")
    spanwise(project, "run")
    files = set(project.rglob("*.parquet"))
    idle = spanwise(project, "run")
    added = [file for file in set(project.rglob("*.parquet")) - files if file.parent.name != "_delta_log"]
    require("built" not in idle and not added, f"an idle run wrote {added}:\n{idle}")
    for table in TABLES:
        check_snapshot(project, table)
        check_equal(project, table, cursor)


def replication(cursor: Any) -> set[str]:
    """Statements that would drop the database's slots and publications."""
    if not POSTGRES:
        return set()
    cursor.execute("""SELECT format('SELECT pg_drop_replication_slot(%L)', slot_name) FROM pg_replication_slots
        WHERE database = current_database() AND slot_name LIKE 'spanwise%' AND NOT temporary
        UNION SELECT format('DROP PUBLICATION %I', pubname) FROM pg_publication WHERE pubname LIKE 'spanwise%'""")
    return {statement for (statement,) in cursor.fetchall()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=6, help="finished runs in each mode")
    options = parser.parse_args()
    with closing(connect(os.environ["DB_URL"])) as connection:
        cursor = connection.cursor()
        others = replication(cursor)
        for cdc in (False, True):
            try:
                with tempfile.TemporaryDirectory() as folder:
                    stress(Path(folder), cursor, cdc, options.rounds, f"{options.seed} {cdc}")
            except AssertionError as error:
                sys.exit(f"seed {options.seed}, cdc = {str(cdc).lower()}: {error}")
            finally:
                for statement in [*(replication(cursor) - others), *(f"DROP TABLE IF EXISTS {t.name}" for t in TABLES)]:
                    cursor.execute(statement)
    print(f"{options.rounds} rounds by checksums and by the log: each copy was one snapshot, and the last was exact")


if __name__ == "__main__":
    main()
