"""Other shapes of work, beside DuckDB and Polars on the same files. --scale multiplies the rows a day.

day scan top join          `sql` over 3,650 days of 10,000 order lines; for `day` the peers are told its file
huge-csv huge-jsonl        loading one span of about 1 GB
wide long gzip nested      loading 200 columns, strings of 2 kB and gzip as CSV, and nested JSON Lines
escaped-csv escaped-json   loading strings full of quotes, line breaks and other escapes
rows rows-huge             a row-for-row model over 60 days, and over one span
export-csv export-parquet  exporting 40 days; the peers are spared the sort by time
"""

import shlex
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from answers import live_files
from contest import Case, Job, Options, contest, each
from inputs import LINES, Days, Shape, day, escaped, long_text, nested, products, wide
from loads import PARQUET, Load, daily_source

CHOSEN_DAY = 2000
QUERIES = {
    "day": f"""SELECT country, count(*) AS n, sum(quantity * price) AS amount FROM lines
        WHERE order_time >= '{day(CHOSEN_DAY)} 00:00:00Z' AND order_time < '{day(CHOSEN_DAY + 1)} 00:00:00Z'
        GROUP BY country ORDER BY country""",
    "scan": """SELECT status, country, count(*) AS n, sum(quantity * price) AS amount, avg(quantity) AS mean
        FROM lines GROUP BY status, country ORDER BY status, country""",
    "top": """SELECT order_id, customer_id, quantity * price AS amount FROM lines
        ORDER BY amount DESC, order_id LIMIT 100""",
    "join": """SELECT category, sum(quantity) AS units, sum(quantity * price) AS amount
        FROM lines JOIN products USING (product_id) WHERE status != 'returned' GROUP BY category ORDER BY category""",
}


def history(options: Options, count: int, rows: int) -> tuple[str, Path]:
    """A project whose order lines and products are already stored, and its warehouse."""

    def sources() -> str:
        lines = daily_source("lines", Days.make(options, "lines", LINES, "parquet", count, rows))
        return f'{lines}\n[sources.products]\ntype = "files"\npath = "{products(options)}"\n'

    return options.loaded(f"history-{count}-{options.rows(rows)}-{options.seed}", sources)


def query(name: str, options: Options) -> Case:
    project, warehouse = history(options, 3650, 10_000)
    sql = peer_sql = QUERIES[name]
    tables = {table: live_files(warehouse / table) for table in ("lines", "products") if table in sql}
    if name == "day":
        tables["lines"] = [file for file in tables["lines"] if Path(file).name.startswith(day(CHOSEN_DAY))]
        peer_sql = sql[: sql.index("WHERE")] + sql[sql.index("GROUP") :]
    peers: dict[str, Job] = {
        "duckdb": {"run": "duckdb_query", "tables": tables, "sql": peer_sql},
        "polars": {"run": "polars_query", "tables": tables, "name": name},
    }
    return Case.query(project, sql, peers)


def load(name: str, shape: Callable[[], Shape], suffix: str, count: int, rows: int, options: Options) -> Case:
    """Parquet goes through the row-for-row model, and the other formats are stored."""
    work = Load("lines", Days.make(options, name, shape(), suffix, count, rows), ["priced"] * (suffix == "parquet"))
    return work.huge_case() if count == 1 else work.case()


def export(suffix: str, options: Options) -> Case:
    project, warehouse = history(options, 40, 250_000)
    project += f'\n[exports.out]\nfrom = "lines"\ntype = "files"\npath = "out/{{{{ ds }}}}.{suffix}"\n'
    files = live_files(warehouse / "lines")
    # DuckDB prints a time much sooner if it has no zone.
    rows = "SELECT * REPLACE (make_timestamp(epoch_us(order_time)) AS order_time) FROM '$file'"
    script = f"COPY ({rows}) TO 'out/$name.{suffix}' ({'FORMAT csv' if suffix == 'csv' else PARQUET})"
    peers: dict[str, Job] = {
        "duckdb": {"run": "duckdb_script", "files": files, "script": script},
        "polars": {"run": "polars_export", "files": files, "suffix": suffix},
    }
    return Case(project, peers, ["out"], root=".", reset=f"rm -rf out {shlex.quote(str(warehouse / '_exports'))}")


CASES: dict[str, Callable[[Options], Case]] = {
    **{name: partial(query, name) for name in QUERIES},
    "huge-csv": partial(load, "lines", LINES.copy, "csv", 1, 14_000_000),
    "huge-jsonl": partial(load, "lines", LINES.copy, "jsonl", 1, 5_500_000),
    "wide": partial(load, "wide", wide, "csv", 16, 20_000),
    "long": partial(load, "long", long_text, "csv", 16, 20_000),
    "escaped-csv": partial(load, "escaped", escaped, "csv", 16, 125_000),
    "escaped-json": partial(load, "escaped", escaped, "jsonl", 16, 100_000),
    "nested": partial(load, "nested", nested, "jsonl", 16, 100_000),
    "gzip": partial(load, "lines", LINES.copy, "csv.gz", 30, 150_000),
    "rows": partial(load, "lines", LINES.copy, "parquet", 60, 250_000),
    "rows-huge": partial(load, "lines", LINES.copy, "parquet", 1, 25_000_000),
    "export-csv": partial(export, "csv"),
    "export-parquet": partial(export, "parquet"),
}


def main() -> int:
    options = Options.parse(__doc__, CASES)
    return each(options.cases, lambda name: contest(name, CASES[name](options), options))


if __name__ == "__main__":
    sys.exit(main())
