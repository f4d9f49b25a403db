"""The scripts that Spanwise is timed against, each as quick as we know how to make it.

Usage: python peers.py JOB.json, where "run" names a function and the other members are its arguments

They declare their types, use every core, write Snappy Parquet to a folder for each table, and neither sync nor keep
receipts. Most are handed their files, and so list no folder and read no log. Each imports only what it needs.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

CORES = len(os.sched_getaffinity(0))
# An SQL type, a dict of these for a struct, or a list of one for a list.
Type = Any


def stem(file: str) -> str:
    return os.path.splitext(os.path.basename(file))[0]


def share(items: list[Any], worker: Callable[[Iterator[Any]], None]) -> None:
    """Runs a worker on each core. They draw on one queue."""
    queue = iter(items)
    if len(items) == 1:
        return worker(queue)
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(worker, [queue] * CORES))


def duckdb_script(files: list[str], script: str, setup: str = "") -> None:
    """Runs a script for each `$file` and its `$name`: a core a file, or all cores if there is only one."""
    import duckdb

    def worker(queue: Iterator[str]) -> None:
        db = duckdb.connect(config={"threads": CORES if len(files) == 1 else 1})
        db.execute(f"SET enable_progress_bar = false; {setup}")
        for file in queue:
            db.execute(script.replace("$file", file).replace("$name", stem(file)))

    share(files, worker)


def polars_type(kind: Type) -> Any:
    import polars as pl

    if isinstance(kind, dict):
        return pl.Struct({name: polars_type(member) for name, member in kind.items()})
    if isinstance(kind, list):
        return pl.List(polars_type(kind[0]))
    scalars = {"bigint": pl.Int64, "double": pl.Float64, "text": pl.String, "boolean": pl.Boolean}
    return {**scalars, "timestamp": pl.Datetime("us"), "decimal(10,2)": pl.Decimal(10, 2)}[kind]


def polars_plan(name: str, rows: Any, products: Any) -> Any:
    """The models of loads.py and the queries of width.py."""
    import polars as pl

    when, units, amount = pl.col("order_time"), pl.col("quantity").sum(), pl.col("quantity") * pl.col("price")
    hour, day, kept = when.dt.truncate("1h"), when.dt.truncate("1d"), pl.col("status") != "returned"
    match name:
        case "hourly":
            return rows.group_by(date_hour=hour).agg(pl.sum("num_donuts"))
        case "revenue":
            return rows.filter(kept).group_by("country", hour=hour).agg(n=pl.len(), revenue=amount.sum())
        case "categories":
            return rows.join(products, on="product_id").group_by("category", day=day).agg(units=units)
        case "customers":
            return rows.group_by("customer_id", day=day).agg(n=pl.len(), spent=amount.sum())
        case "priced":
            country = pl.col("country").str.to_lowercase()
            return rows.select("order_id", when, "customer_id", country, amount=amount, kept=kept)
        case "day":
            return rows.group_by("country").agg(pl.len(), amount.sum()).sort("country")
        case "scan":
            groups = rows.group_by("status", "country")
            return groups.agg(pl.len(), amount=amount.sum(), mean=pl.mean("quantity")).sort("status", "country")
        case "top":
            picked = rows.select("order_id", "customer_id", amount=amount)
            return picked.sort("amount", "order_id", descending=[True, False]).head(100)
        case "join":
            joined = rows.filter(kept).join(products, on="product_id")
            return joined.group_by("category").agg(units, amount=amount.sum()).sort("category")
    raise KeyError(name)


def polars_load(
    files: list[str], columns: dict[str, Type], table: str | None, models: list[str], products: str | None
) -> None:
    """Stores each file as a day of `table`, unless that is None, and builds the models from the rows in memory."""
    import polars as pl

    schema = {name: polars_type(kind) for name, kind in columns.items()}
    lookup = pl.read_parquet(products).lazy() if products else None

    def read(file: str) -> Any:
        if file.endswith(".parquet"):
            return pl.read_parquet(file, columns=list(schema))
        if file.endswith(".json"):
            return pl.read_json(file, schema=schema)
        return pl.read_ndjson(file, schema=schema) if file.endswith(".jsonl") else pl.read_csv(file, schema=schema)

    def worker(queue: Iterator[str]) -> None:
        for file in queue:
            rows = read(file)
            frames = pl.collect_all(polars_plan(model, rows.lazy(), lookup) for model in models) if models else []
            for name, frame in zip([table, *models], [rows, *frames], strict=True):
                if name:
                    frame.write_parquet(f"{name}/{stem(file)}.parquet", compression="snappy")

    share(files, worker)


def polars_stream(file: str, columns: dict[str, Type], table: str) -> None:
    """One huge file through the streaming engine. If it is Parquet, `table` is a model over it."""
    import polars as pl

    schema = {name: polars_type(kind) for name, kind in columns.items()}
    if file.endswith(".parquet"):
        rows = polars_plan(table, pl.scan_parquet(file), None)
    elif file.endswith(".csv"):
        rows = pl.scan_csv(file, schema=schema)
    else:
        # Polars reads no JSON number as a decimal.
        rows = pl.scan_ndjson(file, schema=schema | {"price": pl.Float64}).cast({"price": schema["price"]})
    rows.sink_parquet(f"{table}/all.parquet", compression="snappy", maintain_order=False)


def polars_export(files: list[str], suffix: str) -> None:
    import polars as pl

    def worker(queue: Iterator[str]) -> None:
        for file in queue:
            rows, target = pl.read_parquet(file), f"out/{stem(file)}.{suffix}"
            if suffix == "csv":
                rows.with_columns(pl.col("order_time").dt.replace_time_zone(None)).write_csv(target)
            else:
                rows.write_parquet(target, compression="snappy")

    share(files, worker)


def polars_upsert(days: str, changes: str) -> None:
    """Writes only the days that the changes fall in. It would miss a key that moved between days."""
    import polars as pl

    def worker(queue: Iterator[Any]) -> None:
        for (day,), new in queue:
            parts = [new]
            if os.path.exists(old := f"{days}/{day}.parquet"):
                parts.insert(0, pl.read_parquet(old).join(new, on="order_id", how="anti"))
            pl.concat(parts).write_parquet(f"lines/{day}.parquet", compression="snappy")

    share(list(pl.read_parquet(changes).group_by(pl.col("order_time").dt.date())), worker)


def delta_merge(changes: str) -> None:
    import duckdb
    from deltalake import DeltaTable

    rows = duckdb.read_parquet(changes).select("*, order_time::DATE AS day").to_arrow_table()
    merge = DeltaTable("lines").merge(rows, "old.order_id = new.order_id", source_alias="new", target_alias="old")
    merge.when_matched_update_all().when_not_matched_insert_all().execute()


def connectorx_copy(query: str, holding: str) -> None:
    """`holding` names the table's contents, so that a time is not reused for other rows."""
    import connectorx
    from pyarrow import parquet

    url = os.environ["MYSQL_URL"]
    rows = connectorx.read_sql(url, query, return_type="arrow", partition_on="order_id", partition_num=CORES)
    parquet.write_table(rows, "lines/all.parquet")


def report(query: Callable[[], Any]) -> None:
    """Prints how long a query took, and its rows."""
    began = time.perf_counter()
    rows = query()
    print(json.dumps([time.perf_counter() - began, rows], default=str))


def duckdb_query(tables: dict[str, list[str]], sql: str) -> None:
    import duckdb

    db = duckdb.connect()
    db.execute("SET enable_progress_bar = false; SET parquet_metadata_cache = true")

    def query() -> Any:
        for name, files in tables.items():
            db.execute(f"CREATE VIEW {name} AS FROM read_parquet({files}, hive_partitioning = false)")
        return db.execute(sql).fetchall()

    report(query)


def polars_query(tables: dict[str, list[str]], name: str) -> None:
    import polars as pl

    def query() -> Any:
        scans = {table: pl.scan_parquet(files, glob=False) for table, files in tables.items()}
        return polars_plan(name, scans["lines"], scans.get("products")).collect(engine="streaming").rows()

    report(query)


def delta_open(table: str, holding: str, as_arrow: bool) -> None:
    """Counts a table's files, whose list the constructor alone would not read. `holding` is as above."""
    from deltalake import DeltaTable

    def query() -> Any:
        opened = DeltaTable(table)
        return [[opened.get_add_actions().num_rows if as_arrow else len(opened.file_uris())]]

    report(query)


if __name__ == "__main__":
    with open(sys.argv[1]) as text:
        job = json.load(text)
    globals()[job.pop("run")](**job)
    # Tearing the libraries down is no part of the work.
    sys.stdout.flush()
    os._exit(0)
