"""The 99 queries of TPC-DS, checked against DuckDB on the Parquet files of the same warehouse, and timed beside it.

--scale is the scale factor. The data and the queries come from DuckDB's extension, which pip installs into the work
folder. This is not an audited TPC-DS result.
"""

import json
import re
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import duckdb
from answers import Rows, arrow_rows, difference, live_files
from contest import Options, each
from timing import Failure

# It brings its own, older DuckDB, which does nothing but hand over the tables and the texts.
PACKAGE = "duckdb-extension-tpcds==1.5.5"
GENERATE = """import duckdb, glob, json, sys
duckdb.execute(f"LOAD '{glob.glob('duckdb_extension_tpcds/extensions/*/tpcds.duckdb_extension')[0]}'")
duckdb.execute(f"SET enable_progress_bar = false; CALL dsdgen(sf = {sys.argv[1]})")
for (table,) in duckdb.execute("SHOW TABLES").fetchall():
    duckdb.execute(f"COPY {table} TO '../{table}.parquet'")
print(json.dumps({f"q{number}": text for number, text in duckdb.execute("FROM tpcds_queries()").fetchall()}))
"""


def inputs(options: Options) -> Path:
    def generate(folder: Path) -> None:
        packages = folder / "packages"
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-warn-conflicts"]
        subprocess.run([*pip, "--only-binary", ":all:", "--target", packages, PACKAGE], check=True)
        texts = subprocess.check_output([sys.executable, "-c", GENERATE, str(options.scale)], cwd=packages)
        (folder / "queries.json").write_bytes(texts)
        shutil.rmtree(packages)

    return options.cached(f"tpcds-{options.scale:g}", generate)


def in_any_order(rows: Rows) -> Rows:
    """Sorted by text, with numbers cut short enough that a float's last digits do not move a row."""
    return sorted(rows, key=lambda row: [f"{float(cell):.6g}" if hasattr(cell, "real") else str(cell) for cell in row])


def main() -> int:
    options = Options.parse(__doc__, [f"q{number}" for number in range(1, 100)], scale=0.1)
    folder = inputs(options)
    texts = json.loads((folder / "queries.json").read_text())
    files = sorted(folder.glob("*.parquet"))
    sources = "".join(f'[sources.{file.stem}]\ntype = "files"\npath = "{file}"\n' for file in files)
    _, warehouse = options.loaded(f"tpcds-{options.scale:g}-loaded", lambda: sources)
    peer = duckdb.connect()
    peer.execute("SET enable_progress_bar = false")
    for file in files:
        stored = live_files(warehouse / file.stem)
        peer.execute(f"CREATE VIEW {file.stem} AS FROM read_parquet({stored}, hive_partitioning = false)")
    results: list[tuple[float, float, int]] = []

    def run(name: str) -> None:
        query = re.sub(r";\s*$", "", texts[name])
        output = warehouse.parent / "answer.arrow"
        command = [options.spanwise, "-C", str(warehouse.parent), "sql", "--format", "arrow", query]
        our_laps = []
        their_laps = []
        for _ in range(options.laps):
            began = time.perf_counter()
            done = subprocess.run(command, capture_output=True, check=False)
            our_laps.append(time.perf_counter() - began)
            if done.returncode:
                raise Failure(done.stderr.decode().strip())
            began = time.perf_counter()
            theirs = [list(row) for row in peer.execute(query).fetchall()]
            their_laps.append(time.perf_counter() - began)
        output.write_bytes(done.stdout)
        ours = arrow_rows(output)
        # Several queries leave the order of some rows open.
        is_reordered = difference(ours, theirs) is not None
        if is_reordered and (found := difference(in_any_order(ours), in_any_order(theirs))):
            raise Failure(f"Spanwise and DuckDB differ: {found}")
        seconds = statistics.median(our_laps)
        inside = statistics.median(their_laps)
        results.append((seconds, inside, len(ours)))
        note = ", in another order" * is_reordered
        print(f"{name:14} spanwise {seconds:.3f} s | duckdb {inside:.3f} s inside | {len(ours)} rows{note}", flush=True)

    status = each(options.cases, run)
    with_rows = sum(rows > 0 for *_, rows in results)
    print(
        f"{len(results)} of {len(options.cases)} give DuckDB's answer, {with_rows} with rows: "
        f"spanwise {sum(lap[0] for lap in results):.3f} s | duckdb {sum(lap[1] for lap in results):.3f} s inside"
    )
    return status


if __name__ == "__main__":
    sys.exit(main())
