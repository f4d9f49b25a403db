"""Times keyed exports beside the server's own bulk load of the same rows into the same table.

Usage: python benches/export.py SPANWISE_BINARY [mariadb|mysql|postgres] [ROWS]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import duckdb
from orders import write_shuffled_csv
from timing import timed

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "testdata" / "servers"))
from databases import connect, database

DAYS = 50
PROJECT = """[sources.lines]
type = "files"
path = "inbox/*.parquet"
time = "order_time"
every = "day"
through = "2015-02-19"
key = "order_id"

[exports.out]
from = "lines"
type = "KIND"
url = "${DB_URL}"
table = "lines_out"
key = "order_id"
"""


def main() -> None:
    kind, rows = sys.argv[2] if sys.argv[2:] else "mariadb", int(sys.argv[3]) if sys.argv[3:] else 5_000_000
    with tempfile.TemporaryDirectory() as scratch, database(kind) as env:
        project, cursor = Path(scratch), connect(env["DB_URL"]).cursor()
        run = [sys.argv[1], "-C", scratch, "run"]
        (project / "inbox").mkdir()
        (project / "spanwise.toml").write_text(PROJECT.replace("KIND", kind.replace("mariadb", "mysql")))
        write_shuffled_csv(project / "shuffled.csv", rows, DAYS)
        duckdb.execute(f"""CREATE TABLE lines AS SELECT * REPLACE (row_number() OVER (ORDER BY order_time) AS order_id)
            FROM read_csv('{project}/shuffled.csv', types = {{price: 'DECIMAL(10,2)'}}) ORDER BY order_time;
            COPY lines TO '{project}/inbox/0.parquet';
            COPY lines TO '{project}/lines.tsv' (DELIMITER '\t', HEADER false, NULLSTR '\\N')""")

        def truncate_and_load() -> float:
            began = time.perf_counter()
            cursor.execute("TRUNCATE TABLE peer")
            if kind == "postgres":
                with cursor.copy("COPY peer FROM STDIN") as copy, (project / "lines.tsv").open("rb") as file:
                    while block := file.read(1 << 20):
                        copy.write(block)
            else:
                cursor.execute(f"LOAD DATA LOCAL INFILE '{project}/lines.tsv' INTO TABLE peer")
            return time.perf_counter() - began

        def summary(table: str) -> object:
            cursor.execute(
                f"SELECT count(*), sum(order_id * quantity), sum(price), count(note), max(order_time) FROM {table}"
            )
            return cursor.fetchall()

        timed([*run, "lines"], env)
        first = timed(run, env)[0]
        cursor.execute(
            "CREATE TABLE peer " + ("(LIKE lines_out INCLUDING ALL)" if kind == "postgres" else "LIKE lines_out")
        )
        cursor.execute("SET TIME ZONE 'UTC'" if kind == "postgres" else "SET time_zone = '+00:00'")
        theirs = min(truncate_and_load() for _ in range(2))
        assert summary("peer") == summary("lines_out"), "the rows differ"
        print(
            f"{kind}: truncate and load {theirs:.2f} s; first export {first:.2f} s, {first / theirs:.2f} times as long",
            flush=True,
        )
        for name, since, numbers in (("all days", 0, "123"), ("the last week", rows - rows * 7 // DAYS, "456")):
            laps = []
            for lap in numbers:
                chosen = f"FROM lines WHERE order_id > {since} ORDER BY hash(order_id, {lap}) LIMIT {rows // 200}"
                duckdb.execute(
                    f"COPY (SELECT * REPLACE ('lap {lap}' AS status) {chosen}) TO '{project}/inbox/{lap}.parquet'"
                )
                timed([*run, "lines"], env)
                laps.append(timed(run, env)[0])
                cursor.execute(f"SELECT count(*) FROM lines_out WHERE status = 'lap {lap}'")
                assert cursor.fetchone()[0] == rows // 200, "changes are missing"
            ours = statistics.median(laps)
            print(f"0.5% changed, in {name}: {ours:.2f} s, {theirs / ours:.1f} times as fast", flush=True)


if __name__ == "__main__":
    main()
