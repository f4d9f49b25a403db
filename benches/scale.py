"""Terabytes of rows, gigabytes of Parquet and a million files. --scale multiplies the rows, or the files, of a day.

stream    2 TB of synthetic order lines, never stored, through a daily and a monthly model; then a repair of one day
stored    the same for ten years of stored lines, about 20 GB of Parquet, and for one of those years
metadata  a repair of one day in a table that lists a million files, beside deltalake opening that table

A backfill runs once, and --laps counts the repairs. Totals are checked against synthetic.c.
"""

import hashlib
import json
import math
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from datetime import date
from pathlib import Path

import duckdb
from answers import Rows, live_files
from contest import FROM_BASE, Case, Options, Score, contest, each, emptied, write_lap
from inputs import day
from peers import CORES
from phantoms import inflate
from timing import Failure, timed

ARROW_BYTES_A_ROW = 100
YEAR, DECADE, MENDED = 365, 3653, 44
STREAMED_ROWS, STORED_BYTES, FILES_A_DAY = 5_500_000, 20.5e9, 274
ORACLE = Path(__file__).resolve().with_name("synthetic.c")
SUMS = ["n", "lines", "customers", "products", "units", "revenue"]
MONTHLY = ", ".join([*(f"sum({name}) AS {name}" for name in SUMS), "max(last_id) AS last_id, max(last_at) AS last_at"])
MODELS = f'''
[models.daily]
time = "day"
sql = """SELECT date_trunc('day', order_time) AS day, channel, country, count(*) AS n, sum(line) AS lines,
    sum(customer_id) AS customers, sum(product_id) AS products, sum(quantity) AS units,
    sum(quantity * unit_price * (1 - discount)) AS revenue, max(order_id) AS last_id, max(order_time) AS last_at
    FROM orders GROUP BY 1, 2, 3"""

[models.monthly]
time = "month"
every = "month"
sql = """SELECT date_trunc('month', day) AS month, channel, country,
    {MONTHLY}
    FROM daily GROUP BY 1, 2, 3"""
'''


def synthetic(rows: int, days: int, store: bool, seed: int) -> str:
    return f"""[sources.orders]
type = "synthetic"
time = "order_time"
every = "day"
start = "{day(0)}"
through = "{day(days - 1)}"
rows_per_span = {rows}
store = {json.dumps(store)}
seed = {seed}
"""


def expected(options: Options, rows: int, seed: int, days: range) -> Path:
    """A folder of CSV files with the daily model's rows."""

    def compute(folder: Path) -> None:
        subprocess.run(["cc", "-O3", "-march=native", "-o", folder / "oracle", ORACLE], check=True)
        epoch, size, running = (date.fromisoformat(day(0)) - date(1970, 1, 1)).days, math.ceil(len(days) / CORES), []
        for first in days[::size]:
            with (folder / f"{first}.csv").open("w") as output:
                numbers = [rows, seed, epoch + first, min(size, days.stop - first)]
                running.append(subprocess.Popen([folder / "oracle", *map(str, numbers)], stdout=output))
        if set(map(subprocess.Popen.wait, running)) != {0}:
            raise Failure(f"{ORACLE.name} failed")

    version = hashlib.sha256(ORACLE.read_bytes()).hexdigest()[:8]
    return options.cached(f"totals-{version}-{rows}-{seed}-{days.start}-{days.stop}", compute)


def check_totals(warehouse: Path, totals: Path, mended: Path | None = None) -> None:
    """Every row of both models must be exact. The day in `mended` replaces that in `totals`."""
    db, measures = duckdb.connect(), [*SUMS, "last_id", "last_at"]
    columns = {"day": "int", "channel": "text", "country": "text"} | dict.fromkeys(measures, "bigint")
    read = "FROM read_csv('{}/*.csv', header = false, auto_detect = false, columns = $columns)"
    db.execute(f"CREATE TABLE days AS {read.format(totals)}", {"columns": columns})
    if mended:
        db.execute(f"CREATE TABLE mended AS {read.format(mended)}", {"columns": columns})
        db.execute("DELETE FROM days WHERE day IN (SELECT day FROM mended); INSERT INTO days FROM mended")
    for table, grain in (("daily", "day"), ("monthly", "month")):
        start = f"epoch_us(date_trunc('{grain}', DATE '1970-01-01' + day))"
        want = f"SELECT {start}, channel, country, {MONTHLY} FROM days GROUP BY ALL"
        cells = f"epoch_us({grain}) AS {grain}, revenue * 10000 AS revenue, epoch_us(last_at) AS last_at"
        got = f"SELECT * REPLACE ({cells}) FROM read_parquet({live_files(warehouse / table)})"
        for kind, left, right in (("lacks", want, got), ("should not have", got, want)):
            if row := db.execute(f"({left}) EXCEPT ALL ({right}) LIMIT 1").fetchone():
                raise Failure(f"{table} {kind} the row {row}")


def stored_bytes(folder: Path) -> int:
    return sum(os.path.getsize(file) for file in live_files(folder / "warehouse" / "orders"))


def backfill_and_repair(name: str, rows: int, days: int, store: bool, options: Options) -> tuple[Score, Score]:
    folder, source = emptied(options.folder(name)), synthetic(rows, days, store, options.seed)
    backfill, repair, totals = Score(), Score(), expected(options, rows, options.seed, range(days))
    command = [options.spanwise, "run", "--json", "--memory", "2GB"]
    write_lap(folder, "rm -rf warehouse", command)

    def run(score: Score, seeds: str) -> None:
        (folder / "spanwise.toml").write_text(source + seeds + MODELS)
        score.add(*timed(command, folder=folder, output=folder / "stdout"))

    try:
        run(backfill, "")
        check_totals(folder / "warehouse", totals)
        count, gigabytes = rows * days, rows * days * ARROW_BYTES_A_ROW / 1e9
        kept = f"stored as {stored_bytes(folder) / 1e9:.2f} GB of Parquet" if store else "not stored"
        print(
            f"{name:14} backfill {backfill} | {days:,} days of {rows:,} rows, {gigabytes:,.1f} GB of Arrow, {kept} | "
            f"{count / backfill.seconds / 1e6:.1f} million rows/s, {gigabytes / backfill.seconds:.2f} GB/s",
            flush=True,
        )
        seeds = range(options.seed + 1, options.seed + 1 + options.laps)
        for seed in seeds:
            run(repair, f'seeds = {{ "{day(MENDED)}" = {seed} }}\n')
            report = json.loads((folder / "stdout").read_text())["tables"]
            spans = [report[table]["built"] + report[table]["unchanged"] for table in ("daily", "monthly")]
            if spans != [[day(MENDED)], [day(MENDED)[:7]]]:
                raise Failure(f"the repair computed {len(spans[0])} days and {len(spans[1])} months")
        check_totals(folder / "warehouse", totals, expected(options, rows, seeds[-1], range(MENDED, MENDED + 1)))
        print(f"{name:14} repair {repair} | {repair.seconds / backfill.seconds:.3%} of the backfill", flush=True)
    finally:
        if store:
            shutil.rmtree(folder / "warehouse", ignore_errors=True)
    return backfill, repair


def stream(options: Options) -> None:
    backfill_and_repair("stream", options.rows(STREAMED_ROWS), DECADE, False, options)


def stored(options: Options) -> None:
    # One day shows how many rows make up the bytes.
    probe, sample, wanted = emptied(options.folder("probe")), 500_000, STORED_BYTES * options.scale
    if shutil.disk_usage(probe).free < 1.2 * wanted:
        raise Failure(f"{options.work} needs {1.2 * wanted / 1e9:.0f} GB of room")
    options.build(probe, synthetic(sample, 1, True, options.seed))
    rows = math.ceil(wanted / DECADE / stored_bytes(probe) * sample)
    shutil.rmtree(probe)
    tenth = backfill_and_repair("stored-tenth", rows, YEAR, True, options)
    whole = backfill_and_repair("stored", rows, DECADE, True, options)
    growth = [
        f"{kind} {large.seconds / small.seconds:.2f} times as long, {large.megabytes / small.megabytes:.2f} the memory"
        for kind, small, large in zip(("backfill", "repair"), tenth, whole, strict=True)
    ]
    print(f"{'stored':14} {DECADE / YEAR:.2f} times the days | {' | '.join(growth)}", flush=True)


def metadata(options: Options) -> None:
    """Spanwise writes a checkpoint with every hundredth version, so that commit is timed too, once."""
    per_day = options.rows(FILES_A_DAY)

    def fabricate(folder: Path) -> None:
        (folder / "data").mkdir()
        for number in range(DECADE):
            (folder / "data" / f"{day(number)}.csv").write_text(f"t,v\n{day(number)} 12:00:00,1\n")
        source = f'type = "files"\npath = "{folder}/data/{{{{ ds }}}}.csv"\ntime = "t"\nevery = "day"'
        model = 'time = "day"\nsql = "SELECT date_trunc(\'day\', t) AS day, sum(v) AS v FROM events GROUP BY 1"'
        options.build(folder, f'[sources.events]\n{source}\nthrough = "{day(DECADE - 1)}"\n\n[models.daily]\n{model}\n')
        inflate(folder / "warehouse" / "events", per_day, version=998)

    made = options.cached(f"phantoms-{per_day}", fabricate, options.reload)
    changed, files = made / "data" / f"{day(MENDED)}.csv", (DECADE - 1) * per_day + 1
    print(f"{'metadata':14} {DECADE * per_day:,} files in {DECADE:,} days", flush=True)

    def change(value: int) -> str:
        return f"printf 't,v\\n{day(MENDED)} 12:00:00,{value}\\n' > {shlex.quote(str(changed))}"

    def answer(folder: Path) -> Rows:
        """How many files the peers should find, given that the change has reached the model."""
        [file] = (file for file in live_files(folder / "warehouse" / "daily") if day(MENDED) in Path(file).name)
        if duckdb.read_parquet(file).select("v").fetchall() != [(7,)]:
            raise Failure("the day was not repaired")
        return [[files]]

    # The peers open the table as the first case leaves it, and the later cases take their times.
    table = options.folder("meta-rebuild") / "warehouse" / "events"
    job = {"run": "delta_open", "table": str(table), "holding": made.name}
    plain = Case(
        (made / "spanwise.toml").read_text(),
        {"file_uris": job | {"as_arrow": False}, "get_add_actions": job | {"as_arrow": True}},
        prepare=lambda folder: shutil.copytree(made / "warehouse", folder / "base", copy_function=os.link),
        reset=f"{FROM_BASE}; {change(7)}",
        answer=answer,
    )
    contest("meta-rebuild", replace(plain, arguments=["rebuild", "events", day(MENDED)]), options)
    contest("meta-run", plain, options)
    one_more = f"{FROM_BASE}; {change(6)}; {shlex.quote(options.spanwise)} run > /dev/null; {change(7)}"
    contest("meta-100th", replace(plain, reset=one_more), replace(options, laps=1))


CASES = {"stream": stream, "stored": stored, "metadata": metadata}


def main() -> int:
    options = Options.parse(__doc__, CASES)
    return each(options.cases, lambda name: CASES[name](options))


if __name__ == "__main__":
    sys.exit(main())
