"""Seven workloads, each against the fastest script that we can write for it. --scale multiplies the rows a day.

json    60 days of 150,000 JSON orders, and an hourly model
csv     60 days of 150,000 CSV order lines, and a revenue model
models  three models over 90 days of 250,000 Parquet rows, in place
many    3,650 days of 500 JSON orders, and the hourly model
repair  one changed day among those; the peers are told which
upsert  a new day, and changes to 0.5% of 90 days of 150,000 keyed rows
mysql   a first copy of 3,000,000 rows; it replaces the table `bench_lines` at MYSQL_URL, and is skipped without one
"""

import os
import shutil
import sys
from contextlib import chdir, closing
from pathlib import Path

import duckdb
from contest import FROM_BASE, Case, Job, Options, contest, each
from deltalake import write_deltalake
from inputs import DONUTS, LINES, VERSIONED, Days, day, products, select, write
from loads import Load
from peers import duckdb_script

sys.path.append(str(Path(__file__).resolve().parents[1] / "testdata" / "servers"))
from databases import connect

KEYED = '[sources.lines]\ntime = "order_time"\nevery = "day"\nkey = ["order_id"]\ncursor = "updated_at"\n'
MYSQL_TABLE = "bench_lines"


def json_days(options: Options) -> Case:
    return Load("orders", Days.make(options, "donuts", DONUTS, "json", 60, 150_000), ["hourly"]).case()


def csv_days(options: Options) -> Case:
    return Load("lines", Days.make(options, "lines", LINES, "csv", 60, 150_000), ["revenue"]).case()


def models(options: Options) -> Case:
    days = Days.make(options, "lines", LINES, "parquet", 90, 250_000)
    return Load("lines", days, ["revenue", "categories", "customers"], products(options)).case()


def decade(options: Options) -> Load:
    return Load("orders", Days.make(options, "decade", DONUTS, "json", 3650, 500), ["hourly"])


def many(options: Options) -> Case:
    load = decade(options)
    case = load.case()
    case.peers["duckdb-at-once"] = load.at_once()
    return case


def after(options: Options, project: str, files: list[Path], change: Path) -> Case:
    """A case that starts with `files` loaded from `inbox/`, and `change` just put there."""

    def prepare(folder: Path) -> None:
        (folder / "inbox").mkdir()
        for file in files:
            os.link(file, folder / "inbox" / file.name)
        options.build(folder, project)
        (folder / "warehouse").rename(folder / "base")
        (folder / "inbox" / change.name).unlink(missing_ok=True)
        shutil.copy(change, folder / "inbox")

    return Case(project, {}, prepare=prepare, reset=FROM_BASE)


def repair(options: Options) -> Case:
    load, mended = decade(options), 1000
    days, name = load.days, load.days.file(mended).name

    def fill(folder: Path) -> None:
        """The mended day, and the peers' tables as they were before it."""
        write(duckdb.connect(), days.query(mended, options.seed + 1), folder / name)
        for table in load.tables:
            (folder / table).mkdir()
        job = load.by_day(days.files)["duckdb"]
        with chdir(folder):
            duckdb_script(job["files"], job["script"])

    before = options.cached(f"{days.folder.name}-repair", fill)
    case = after(options, load.project("inbox"), days.files, before / name)
    case.peers, case.tables = load.by_day([before / name]), load.tables
    case.untouched = {table: list((before / table).iterdir()) for table in load.tables}
    return case


def upsert(options: Options) -> Case:
    days = Days.make(options, "versioned", VERSIONED, "parquet", 90, 150_000)

    def fill(folder: Path) -> None:
        """The changes, of which nine in ten are to the last week; and a Delta table to merge them into."""
        total, week = days.count * days.rows, 7 * days.rows
        chance = f"if(range < {total - week}, {0.0005 * total / (total - week)}, {0.0045 * total / week})"
        ids = f"FROM range({total}) WHERE hash(-1 - range - {options.seed * total}) < {chance} * 2 ** 64"
        refund = {"status": ("'refunded'", "text"), "updated_at": (f"TIMESTAMP '{day(days.count)}'", "timestamp")}
        updates, db = select(VERSIONED | refund, ids, days.rows, options.seed), duckdb.connect()
        write(db, f"{updates} UNION ALL {days.query(days.count, options.seed)}", folder / "changes.parquet")
        rows = db.sql(f"SELECT *, order_time::DATE AS day FROM '{days.folder}/2*.parquet'").to_arrow_reader()
        write_deltalake(folder / "delta" / "lines", rows, partition_by=["day"])

    extras = options.cached(f"{days.folder.name}-upsert", fill)
    changes = extras / "changes.parquet"
    case = after(options, f'{KEYED}type = "files"\npath = "inbox/*.parquet"\n', days.files, changes)
    case.peers = {
        "polars": {"run": "polars_upsert", "days": str(days.folder), "changes": str(changes)},
        "deltalake": {"run": "delta_merge", "changes": str(changes), "base": str(extras / "delta")},
    }
    case.tables, case.untouched = ["lines"], {"lines": days.files}
    return case


def fill_mysql(days: Days) -> None:
    """The table's comment says which rows it holds, once it has them all."""
    with closing(connect(os.environ["MYSQL_URL"])) as connection:
        cursor = connection.cursor()
        tables = "information_schema.tables WHERE table_schema = database()"
        if cursor.execute(
            f"SELECT 1 FROM {tables} AND table_name = %s AND table_comment = %s", (MYSQL_TABLE, days.folder.name)
        ):
            return
        cursor.execute(f"DROP TABLE IF EXISTS {MYSQL_TABLE}")
        own = {"status": "varchar(12)", "country": "char(2)", "note": "varchar(40)"}
        columns = ", ".join(
            f"{name} {own.get(name, kind.replace('timestamp', 'datetime(6)'))}" for name, (_, kind) in VERSIONED.items()
        )
        cursor.execute(f"CREATE TABLE {MYSQL_TABLE} ({columns}, PRIMARY KEY (order_id))")
        fields = ", ".join(LINES).replace("note", "@note")
        load = f"""LOAD DATA LOCAL INFILE %s INTO TABLE {MYSQL_TABLE} COLUMNS TERMINATED BY ',' ENCLOSED BY '"'
            IGNORE 1 ROWS ({fields}) SET updated_at = order_time, note = if(@note = '', NULL, @note)"""
        for file in days.files:
            assert cursor.execute(load, (str(file),)) == days.rows, f"rows of {file} were skipped"
        cursor.execute(f"ALTER TABLE {MYSQL_TABLE} COMMENT %s", (days.folder.name,))


def mysql(options: Options) -> Case:
    days = Days.make(options, "lines", LINES, "csv", 30, 100_000)
    fill_mysql(days)
    peer: Job = {"run": "connectorx_copy", "query": f"SELECT * FROM {MYSQL_TABLE}", "holding": days.folder.name}
    project = f'{KEYED}type = "mysql"\nurl = "${{MYSQL_URL}}"\ntable = "{MYSQL_TABLE}"\n'
    return Case(project, {"connectorx": peer}, ["lines"])


CASES = {
    "json": json_days,
    "csv": csv_days,
    "models": models,
    "many": many,
    "repair": repair,
    "upsert": upsert,
    "mysql": mysql,
}


def main() -> int:
    options = Options.parse(__doc__, CASES)
    if "mysql" in options.cases and "MYSQL_URL" not in os.environ:
        options.cases.remove("mysql")
        print("mysql is skipped: set MYSQL_URL to a scratch database", file=sys.stderr)
    return each(options.cases, lambda name: contest(name, CASES[name](options), options))


if __name__ == "__main__":
    sys.exit(main())
