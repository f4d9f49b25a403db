"""Loads two public sets of CSV files, and compares each column's type and totals with DuckDB's.

    python public_files.py JHU_FOLDER NYCFLIGHTS_FOLDER

The first has the daily reports of Johns Hopkins' COVID-19 data, such as `01-22-2020.csv`. The second has the tables of
nycflights13 as CSV, with `NA` for a missing value. The status is 1 if anything differs.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import pyarrow as pa
from compare import Result, Verdict, judge
from engines import BINARY

FORMATS = ["%m/%d/%y %H:%M", "%m/%d/%Y %H:%M"]
FLIGHT_TABLES = ["airlines", "airports", "flights", "planes", "weather"]
# In a column of text, `NA` stays text.
TEXT_NULLS = {"tailnum", "tzone"}


def project(jhu: Path, flights: Path) -> str:
    lines = [
        "[sources.jhu]",
        'type = "files"',
        f"path = \"{jhu}/{{{{ data_interval_start | strftime('%m-%d-%Y') }}}}.csv\"",
        'every = "day"',
        'through = "2020-03-31"',
        f"date_format = {FORMATS}",
    ]
    for table in FLIGHT_TABLES:
        lines += [f"[sources.{table}]", 'type = "files"', f'path = "{flights}/{table}.csv"']
    return "\n".join(lines)


def load_duckdb(jhu: Path, flights: Path) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect()
    connection.execute("SET TimeZone = 'UTC'")
    updated = f"""coalesce(try_strptime("Last Update", {FORMATS}), try_cast("Last Update" AS timestamp))"""
    files = f"read_csv('{jhu}/0[123]-*-2020.csv', union_by_name = true, types = {{'Last Update': 'varchar'}})"
    connection.execute(f'CREATE TABLE jhu AS SELECT * REPLACE ({updated}::timestamptz AS "Last Update") FROM {files}')
    for table in FLIGHT_TABLES:
        file = f"read_csv('{flights}/{table}.csv', nullstr = 'NA', sample_size = -1)"
        connection.execute(f"CREATE TABLE {table} AS FROM {file}")
    return connection


def totals(table: str, column: str, kind: str) -> str:
    """The query fails, or gives other bounds, if the column is stored as another kind."""
    value = f"nullif({column}, 'NA')" if column in TEXT_NULLS else f'"{column}"'
    total = {"VARCHAR": f"sum(length({value}))", "TIMESTAMP WITH TIME ZONE": f"sum(epoch_ms({value}))"}
    return (
        f"SELECT count(*), count({value}), min({value}), max({value}), {total.get(kind, f'sum({value})')} FROM {table}"
    )


def main() -> int:
    jhu, flights = (Path(folder).resolve() for folder in sys.argv[1:3])
    connection = load_duckdb(jhu, flights)
    columns = connection.execute("SELECT table_name, column_name, data_type FROM information_schema.columns").fetchall()
    differing = 0
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spanwise.toml").write_text(project(jhu, flights))
        subprocess.run([BINARY, "run"], cwd=folder, check=True)
        for column in columns:
            query = totals(*column)
            stream = subprocess.check_output([BINARY, "sql", "--format", "arrow", query], cwd=folder)
            ours = Result.of(pa.ipc.open_stream(stream).read_all())
            theirs = Result.of(connection.execute(query).to_arrow_table())
            if judge(ours, theirs, ordered=True) is not Verdict.SAME:
                differing += 1
                print(f"{query}\n  Spanwise: {ours}\n  DuckDB:   {theirs}")
    print(f"{differing} of {len(columns)} columns differ")
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main())
