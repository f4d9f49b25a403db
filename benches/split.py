"""Splits one shuffled CSV into 3,650 days under a memory limit of 1 GB, beside DuckDB's PARTITION_BY.

Usage: python benches/split.py SPANWISE_BINARY [GIGABYTES] [PEER...]
"""

import shutil
import sys
import tempfile
from pathlib import Path

import duckdb
from orders import write_shuffled_csv
from timing import timed

PROJECT = """[sources.lines]
type = "files"
path = "lines.csv"
time = "order_time"
every = "day"
through = "2024-12-28"
columns = { price = "decimal(10,2)" }
"""
ROWS = "SELECT *, order_time::DATE AS day FROM read_csv('lines.csv', types = {price: 'DECIMAL(10,2)'})"
COPY = "COPY ({rows}) TO 'out' (FORMAT parquet, PARQUET_VERSION v2, PARTITION_BY (day))"
LIMITS = "SET memory_limit = '1GB'; SET enable_progress_bar = false; "
PEERS = {
    "unordered": "SET preserve_insertion_order = false; " + COPY.format(rows=ROWS),
    "sorted": COPY.format(rows=f"{ROWS} ORDER BY day"),
}


def summary(files: Path) -> object:
    columns = "order_id, epoch_us(order_time), customer_id, product_id, quantity, price, status, country, note"
    return duckdb.execute(f"SELECT count(*), sum(hash({columns})) FROM '{files}/**/*.parquet'").fetchall()


def main() -> None:
    rows = int(float(sys.argv[2] if sys.argv[2:] else 10) * 1e9 / 73)
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch)
        write_shuffled_csv(project / "lines.csv", rows)
        (project / "spanwise.toml").write_text(PROJECT)
        ours, peak = timed([sys.argv[1], "-C", project, "run", "--memory", "1GB"])
        print(
            f"{(project / 'lines.csv').stat().st_size / 1e9:.1f} GB; spanwise: {ours:.1f} s, {peak:.0f} MB", flush=True
        )
        for name in sys.argv[3:] or PEERS:
            shutil.rmtree(project / "out", ignore_errors=True)
            script = "import duckdb, os, sys; os.chdir(sys.argv[1]); duckdb.execute(sys.argv[2])"
            theirs, peak = timed([sys.executable, "-c", script, project, LIMITS + PEERS[name]])
            print(f"duckdb, {name}: {theirs:.1f} s, {peak:.0f} MB; {theirs / ours:.2f} times as long", flush=True)
        assert summary(project / "warehouse" / "lines") == summary(project / "out"), "the rows differ"


if __name__ == "__main__":
    main()
