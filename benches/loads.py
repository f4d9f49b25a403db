"""Cases that read a file a day, store it or leave it in place, and build models over it."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from contest import Case, Job
from inputs import Days, day
from peers import Type

# The time column and the SQL of each model. peers.py has them for Polars.
MODELS = {
    "hourly": (
        "date_hour",
        """SELECT date_trunc('hour', order_time) AS date_hour, CAST(sum(num_donuts) AS bigint) AS num_donuts
        FROM orders GROUP BY date_hour""",
    ),
    "revenue": (
        "hour",
        """SELECT date_trunc('hour', order_time) AS hour, country, count(*) AS n, sum(quantity * price) AS revenue
        FROM lines WHERE status != 'returned' GROUP BY hour, country""",
    ),
    "categories": (
        "day",
        """SELECT date_trunc('day', order_time) AS day, category, CAST(sum(quantity) AS bigint) AS units
        FROM lines JOIN products USING (product_id) GROUP BY day, category""",
    ),
    "customers": (
        "day",
        """SELECT date_trunc('day', order_time) AS day, customer_id, count(*) AS n, sum(quantity * price) AS spent
        FROM lines GROUP BY day, customer_id""",
    ),
    "priced": (
        "order_time",
        """SELECT order_id, order_time, customer_id, lower(country) AS country, quantity * price AS amount,
        status != 'returned' AS kept FROM lines""",
    ),
}
PARQUET = "FORMAT parquet, PARQUET_VERSION v2"
UNORDERED = "SET preserve_insertion_order = false"
READERS = {
    "csv": "read_csv({files}, auto_detect = false, header = true, quote = '\"', escape = '\"', columns = {columns})",
    "json": "read_json({files}, format = 'array', columns = {columns})",
    "jsonl": "read_json({files}, format = 'newline_delimited', columns = {columns})",
    "parquet": "read_parquet({files})",
}


def duckdb_type(kind: Type) -> str:
    if isinstance(kind, dict):
        return "struct(" + ", ".join(f"{name} {duckdb_type(member)}" for name, member in kind.items()) + ")"
    return f"{duckdb_type(kind[0])}[]" if isinstance(kind, list) else str(kind)


def daily_source(table: str, days: Days, folder: str | Path | None = None) -> str:
    """Spanwise infers every type but that of money."""
    money = 'columns = { price = "decimal(10,2)" }\n' if "price" in days.shape and days.suffix != "parquet" else ""
    return f"""[sources.{table}]
type = "files"
path = "{folder or days.folder}/{{{{ ds }}}}.{days.suffix}"
time = "order_time"
every = "day"
start = "{day(0)}"
through = "{day(days.count - 1)}"
{money}"""


@dataclass
class Load:
    """Parquet files are read in place, and the others are stored as `table`."""

    table: str
    days: Days
    models: list[str] = field(default_factory=list)
    products: Path | None = None

    @property
    def stores(self) -> bool:
        return self.days.suffix != "parquet"

    @property
    def tables(self) -> list[str]:
        return [self.table, *self.models] if self.stores else self.models

    def project(self, folder: str | None = None) -> str:
        text = daily_source(self.table, self.days, folder) + ("" if self.stores else "store = false\n")
        if self.products:
            text += f'\n[sources.products]\ntype = "files"\npath = "{self.products}"\nstore = false\n'
        for name in self.models:
            text += f'\n[models.{name}]\ntime = "{MODELS[name][0]}"\nsql = {json.dumps(MODELS[name][1])}\n'
        return text

    def columns(self) -> dict[str, Type]:
        """Those that a peer must read."""
        sql = " ".join(MODELS[name][1] for name in self.models)
        return {name: kind for name, (_, kind) in self.days.shape.items() if self.stores or name in sql}

    def scan(self, files: str) -> str:
        types = {name: duckdb_type(kind) for name, kind in self.columns().items()}
        return READERS[self.days.suffix.removesuffix(".gz")].format(files=f"'{files}'", columns=types)

    def over(self, rows: str, model: str) -> str:
        return f"WITH {self.table} AS (FROM {rows}) {MODELS[model][1]}"

    def by_day(self, files: list[Path]) -> dict[str, Job]:
        """The peers that take a file at a time."""
        rows, queries, names = self.scan("$file"), {}, [str(file) for file in files]
        if self.stores:
            queries[self.table], rows = f"FROM {rows}", f"'{self.table}/$name.parquet'"
        queries |= {model: self.over(rows, model) for model in self.models}
        script = "; ".join(f"COPY ({query}) TO '{name}/$name.parquet' ({PARQUET})" for name, query in queries.items())
        setup = f"CREATE TABLE products AS FROM '{self.products}'" if self.products else ""
        return {
            "duckdb": {"run": "duckdb_script", "files": names, "script": script, "setup": setup},
            "polars": {
                "run": "polars_load",
                "files": names,
                "columns": self.columns(),
                "table": self.table if self.stores else None,
                "models": self.models,
                "products": self.products and str(self.products),
            },
        }

    def at_once(self) -> Job:
        """DuckDB with a statement a table, which pays less for each small file."""
        script, queries = UNORDERED, {self.table: ("order_time", f"FROM {self.scan('$file')}")}
        for model in self.models:
            queries[model] = (MODELS[model][0], self.over(f"'{self.table}/*/*.parquet'", model))
        for name, (time, query) in queries.items():
            script += f"; COPY (SELECT *, {time}::DATE AS ds FROM ({query})) TO '{name}' ({PARQUET}, PARTITION_BY ds)"
        return {"run": "duckdb_script", "files": [f"{self.days.folder}/2*"], "script": script}

    def case(self) -> Case:
        return Case(self.project(), self.by_day(self.days.files), self.tables)

    def huge_case(self) -> Case:
        """One file into one table. The peers may write its rows in any order, and DuckDB to a file a core."""
        [file], [table], rows = self.days.files, self.tables, self.scan("$file")
        query = f"FROM {rows}" if self.stores else self.over(rows, table)
        script = f"{UNORDERED}; COPY ({query}) TO '{table}' ({PARQUET}, PER_THREAD_OUTPUT)"
        peers: dict[str, Job] = {
            "duckdb": {"run": "duckdb_script", "files": [str(file)], "script": script},
            "polars": {"run": "polars_stream", "file": str(file), "columns": self.columns(), "table": table},
        }
        return Case(self.project(), peers, self.tables)
