"""Builds one huge day, and a grouping of it with 50 million groups, under `--memory 1GB`.

Usage: python benches/memory.py SPANWISE_BINARY [GIGABYTES]
"""

import sys
import tempfile
from pathlib import Path

import duckdb
from orders import write_shuffled_csv
from timing import timed

GROUPING = "SELECT order_id % 50000000 AS id, count(*) AS n, sum(quantity * price) AS spent FROM lines GROUP BY 1"
PROJECT = f"""[sources.lines]
type = "files"
path = "{{{{ ds }}}}.csv"
time = "order_time"
every = "day"
through = "2015-01-01"
columns = {{ price = "decimal(10,2)" }}

[models.groups]
sql = "{GROUPING}"
"""


def main() -> None:
    rows = int(float(sys.argv[2] if sys.argv[2:] else 8) * 1e9 / 73)
    with tempfile.TemporaryDirectory() as scratch:
        project, day = Path(scratch), Path(scratch, "2015-01-01.csv")
        write_shuffled_csv(day, rows, 1)
        (project / "spanwise.toml").write_text(PROJECT)
        print(f"{day.stat().st_size / 1e9:.1f} GB of CSV")
        for table in ("lines", "groups"):
            seconds, peak = timed([sys.argv[1], "-C", project, "run", table, "--memory", "1GB"])
            sizes = [file.stat().st_size / 1e6 for file in (project / "warehouse" / table).glob("*.parquet")]
            print(
                f"{table}: {seconds:.1f} s, {peak:.0f} MB; {len(sizes)} files of up to {max(sizes):.0f} MB", flush=True
            )
        duckdb.execute(f"CREATE VIEW lines AS FROM '{project}/warehouse/lines/*.parquet'")
        summary = "SELECT count(*), sum(n), sum(hash(id, n, spent::DECIMAL(18,2))) FROM "
        ours = duckdb.execute(f"{summary} '{project}/warehouse/groups/*.parquet'").fetchall()
        assert ours == duckdb.execute(f"{summary} ({GROUPING})").fetchall(), "the groups differ"
        print(f"{ours[0][0]:,} groups of {ours[0][1]:,} rows, as DuckDB finds them")


if __name__ == "__main__":
    main()
