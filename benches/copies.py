"""Keeps a copy of a database table after 0.1% of its rows are updated and 300 deleted, beside dlt.

Usage: python benches/copies.py SPANWISE_BINARY [mariadb|postgres] [ROWS]

The peer needs these, here or in the Python that PEER_PYTHON names:
    connectorx==0.4.6 deltalake==1.8.0 dlt==1.31.0 numpy==2.4.6 pyarrow==27.0.0 sqlalchemy==2.1.10
    pymysql==1.2.4 psycopg[binary]==3.3.11
"""

import os
import random
import socket
import statistics
import sys
import tempfile
import threading
from collections import defaultdict
from contextlib import closing, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import duckdb
from answers import live_files
from timing import timed

sys.path.append(str(Path(__file__).parents[1] / "testdata" / "servers"))
from databases import connect, database

DAYS, LAPS, DELETES = 365, 3, 300
PROJECT = """[sources.lines]
type = "{type}"
url = "${{DB_URL}}"
table = "order_lines"
time = "order_time"
every = "day"
through = "2015-12-31"
cdc = {cdc}
"""
# Not partitioned: changes at random touch nearly every day, and one merge of few files is the quicker.
PEER = """import os, sys, dlt
from dlt.sources.sql_database import sql_table
url = os.environ["DB_URL"].replace("postgres:", "postgresql:")
lines = sql_table(
    url.replace("mysql:", "mysql+pymysql:").replace("postgresql:", "postgresql+psycopg:"), "order_lines",
    backend="connectorx", backend_kwargs={"conn": url}, reflection_level="full_with_precision",
    incremental=dlt.sources.incremental("updated_at", range_start="open"))
lines.apply_hints(
    primary_key="order_id", table_format="delta", write_disposition={"disposition": "merge", "strategy": "upsert"})
store = dlt.destinations.filesystem(sys.argv[1])
dlt.pipeline("mirror", pipelines_dir=sys.argv[1] + "/state", destination=store, dataset_name="warehouse").run(
    lines.with_name("lines"), loader_file_format="parquet")
"""


class Proxy:
    """Counts the bytes that pass to and from a server."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.server = (str(parts.hostname), int(parts.port or 0))
        self.listener = socket.create_server((self.server[0], 0))
        self.url = url.replace(f":{parts.port}/", f":{self.listener.getsockname()[1]}/")
        self.sizes: list[int] = []
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self) -> None:
        while True:
            client, server = self.listener.accept()[0], socket.create_connection(self.server)
            for ends in ((client, server), (server, client)):
                threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                self.sizes.append(len(data))
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


def fill(cursor: Any, postgres: bool, rows: int) -> None:
    time = "TIMESTAMP" if postgres else "DATETIME(6)"
    cursor.execute(f"""CREATE TABLE order_lines (order_id BIGINT PRIMARY KEY, order_time {time}, customer_id BIGINT,
        product_id BIGINT, quantity BIGINT, price DECIMAL(10,2), status VARCHAR(12), country CHAR(2),
        note VARCHAR(40), updated_at {time})""")

    def below(limit: int, salt: int) -> str:
        number = f"hashint8extended(seq, {salt}) & 4294967295" if postgres else f"crc32(md5(seq * 8 + {salt}))"
        return f"(({number}) % {limit})"

    def pick(words: str, salt: int) -> str:
        cases = " ".join(f"WHEN {index} THEN '{word}'" for index, word in enumerate(words.split()))
        return f"CASE {below(len(words.split()), salt)} {cases} END"

    offset = f"(seq * {DAYS * 86_400_000_000 // rows})"
    offset = f"{offset} * INTERVAL '1 microsecond'" if postgres else f"INTERVAL {offset} MICROSECOND"
    placed = f"TIMESTAMP '2015-01-01 00:00:00' + {offset}"
    numbers = f"generate_series(0::BIGINT, {rows - 1}) seq" if postgres else f"seq_0_to_{rows - 1}"
    cursor.execute(f"""INSERT INTO order_lines SELECT seq, {placed}, {below(1_000_000, 0)}, {below(5000, 1)},
        1 + {below(12, 2)}, (99 + {below(20_000, 3)}) / 100.0, {pick("placed paid shipped returned", 4)},
        {pick("US GB DE FR JP BR", 5)},
        CASE WHEN {below(5, 6)} = 0 THEN concat('gift, note ', left(md5(concat(seq)), 16)) END, {placed}
        FROM {numbers}""")
    cursor.execute("VACUUM ANALYZE order_lines" if postgres else "ANALYZE TABLE order_lines")


def change(cursor: Any, alive: list[int], updates: int, lap: int) -> None:
    """`alive` is shuffled, so its last keys are random ones."""
    deleted = [alive.pop() for _ in range(DELETES)]
    updated = ", ".join(map(str, random.Random(lap).sample(alive, updates)))
    now = datetime.fromisoformat("2016-01-01") + timedelta(days=lap)
    cursor.execute(f"UPDATE order_lines SET price = price + 1, updated_at = '{now}' WHERE order_id IN ({updated})")
    cursor.execute(f"DELETE FROM order_lines WHERE order_id IN ({', '.join(map(str, deleted))})")


def save(cursor: Any, path: Path, rows: int) -> None:
    """The source's rows, through a driver that no contender reads them with."""
    with path.open("w") as file:
        for start in range(0, rows, 100_000):
            cursor.execute(f"SELECT * FROM order_lines WHERE order_id BETWEEN {start} AND {start + 99_999}")
            file.writelines("|".join("" if v is None else str(v) for v in row) + "\n" for row in cursor.fetchall())


def differences(project: Path, source: Path) -> tuple[int, int]:
    """How many of the source's rows the copy lacks, and how many others it has."""
    files = live_files(project / "warehouse" / "lines")
    names = "order_id, order_time, customer_id, product_id, quantity, price, status, country, note, updated_at"
    duckdb.execute("SET TimeZone = 'UTC'")
    copy = duckdb.read_parquet(files, hive_partitioning=False).select(names)
    columns = {name: str(kind) for name, kind in zip(copy.columns, copy.types, strict=True)}
    want = duckdb.read_csv(str(source), sep="|", header=False, columns=columns)
    return len(want.except_(copy)), len(copy) - len(want.intersect(copy))


def main() -> None:
    kind = sys.argv[2] if sys.argv[2:] else "mariadb"
    rows = int(sys.argv[3]) if sys.argv[3:] else 3_000_000
    if kind not in ("mariadb", "postgres"):
        sys.exit(__doc__)
    alive = random.Random(0).sample(range(rows), rows)
    with (
        tempfile.TemporaryDirectory() as scratch,
        database(kind) as variables,
        closing(connect(variables["DB_URL"])) as connection,
    ):
        cursor, proxy = connection.cursor(), Proxy(variables["DB_URL"])
        fill(cursor, kind == "postgres", rows)
        quiet = {"RUNTIME__DLTHUB_TELEMETRY": "false", "RUNTIME__LOG_LEVEL": "ERROR", "DLT_DATA_DIR": f"{scratch}/dlt"}

        def sync(name: str, url: str, project: Path) -> float:
            project.mkdir(exist_ok=True)
            environment = {**variables, **quiet, "DB_URL": url}
            if name == "dlt":
                return timed([os.environ.get("PEER_PYTHON", sys.executable), "-c", PEER, project], environment)[0]
            settings = {"type": urlsplit(url).scheme, "cdc": str(name == "cdc").lower()}
            (project / "spanwise.toml").write_text(PROJECT.format(**settings))
            return timed([sys.argv[1], "-C", project, "run"], environment)[0]

        # Each contender has two copies: one is timed, and the other's bytes are counted.
        seconds: dict[str, list[float]] = defaultdict(list)
        sizes: dict[str, list[int]] = defaultdict(list)
        for lap in range(1 + LAPS):
            if lap:
                change(cursor, alive, rows // 1000, lap)
            for name in ("checksums", "cdc", "dlt"):
                seconds[name].append(sync(name, variables["DB_URL"], Path(scratch, name)))
                proxy.sizes.clear()
                sync(name, proxy.url, Path(scratch, f"{name}-counted"))
                sizes[name].append(sum(proxy.sizes))
        print(f"{kind}, {rows:,} rows; medians of {LAPS} laps of {rows // 1000:,} updates and {DELETES} deletes")
        source = Path(scratch, "source.csv")
        save(cursor, source, rows)
        for name, (first, *later) in seconds.items():
            whole, size = sizes[name][0], statistics.median(sizes[name][1:])
            (lacking, extra), counted = (differences(Path(scratch, name + end), source) for end in ("", "-counted"))
            assert (lacking, extra) == counted and not lacking and (name == "dlt" or not extra), f"{name}: rows differ"
            print(
                f"{name:9}  first load {first:.2f} s, {whole / 1e6:.1f} MB; then {statistics.median(later):.2f} s, "
                f"{size / 1e6:.3f} MB ({size / whole:.2%}); kept {extra} of {LAPS * DELETES} deleted rows"
            )


if __name__ == "__main__":
    main()
