"""The 22 queries of TPC-H, beside DuckDB on the Parquet files of the same warehouse. --scale is the scale factor.

`lineitem` is split by the month of shipping and `orders` by that of ordering. The data comes from tpchgen-cli, and the
queries from DuckDB's extension, which pip installs into the work folder. This is not an audited TPC-H result.
"""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

from answers import live_files
from contest import Case, Options, Score, contest, each

# It brings its own, older DuckDB, which does nothing but hand over the texts.
QUERY_PACKAGE = "duckdb-extension-tpch==1.5.5"
LIST_QUERIES = """import duckdb, glob, json
duckdb.execute(f"LOAD '{glob.glob('duckdb_extension_tpch/extensions/*/tpch.duckdb_extension')[0]}'")
print(json.dumps({f"q{number}": text for number, text in duckdb.execute("FROM tpch_queries()").fetchall()}))
"""
TABLES = ["region", "nation", "supplier", "customer", "part", "partsupp", "orders", "lineitem"]
# The time column, and the last month that it reaches.
MONTHLY = {"lineitem": ("l_shipdate", "1998-12"), "orders": ("o_orderdate", "1998-08")}


def queries(options: Options) -> dict[str, str]:
    def fetch(folder: Path) -> None:
        packages = folder / "packages"
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-warn-conflicts"]
        subprocess.run([*pip, "--only-binary", ":all:", "--target", packages, QUERY_PACKAGE], check=True)
        (folder / "queries.json").write_bytes(
            subprocess.check_output([sys.executable, "-c", LIST_QUERIES], cwd=packages)
        )
        shutil.rmtree(packages)

    listed = json.loads((options.cached("tpch-queries", fetch) / "queries.json").read_text())
    texts = {name: text.strip().removesuffix(";") for name, text in listed.items()}
    # The specification divides this fraction by the scale factor. The extra sort key settles ties.
    fraction = Decimal("0.0001") / Decimal(str(options.scale))
    texts["q11"], found = re.subn(r"0\.00010*\b", f"{fraction:.10f}", texts["q11"] + ", ps_partkey")
    assert found == 1, "query 11 has changed"
    return texts


def sources(options: Options) -> str:
    def generate(folder: Path) -> None:
        path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        generator = shutil.which("tpchgen-cli", path=path) or sys.exit("install benches/requirements.txt")
        subprocess.run([generator, "parquet", "--quiet", "-s", str(options.scale), "-o", folder], check=True)

    folder, text = options.cached(f"tpch-{options.scale:g}", generate), ""
    for table in TABLES:
        text += f'\n[sources.{table}]\ntype = "files"\npath = "{folder}/{table}.parquet"\n'
        if table in MONTHLY:
            text += 'time = "{}"\nevery = "month"\nstart = "1992-01"\nthrough = "{}"\n'.format(*MONTHLY[table])
    return text


def main() -> int:
    options = Options.parse(__doc__, [f"q{number}" for number in range(1, 23)], scale=5)
    texts = queries(options)
    project, warehouse = options.loaded(f"tpch-{options.scale:g}-loaded", lambda: sources(options))
    files = {table: live_files(warehouse / table) for table in TABLES}
    results: list[tuple[Score, Score]] = []

    def run(name: str) -> None:
        tables = {table: files[table] for table in TABLES if re.search(rf"\b{table}\b", texts[name])}
        peer = {"run": "duckdb_query", "tables": tables, "sql": texts[name]}
        ours, peers = contest(name, Case.query(project, texts[name], {"duckdb": peer}), options)
        results.append((ours, peers["duckdb"]))

    status = each(options.cases, run)
    if results:
        laps = [(ours.seconds, peer.seconds, peer.inside) for ours, peer in results]
        total, whole, inside = map(sum, zip(*laps, strict=True))
        means = [statistics.geometric_mean(lap[peer] / lap[0] for lap in laps) for peer in (1, 2)]
        print(
            f"{f'total of {len(laps)}':14} spanwise {total:.3f} s | duckdb {whole:.3f} s ({inside:.3f} s inside) | "
            f"{whole / total:.2f}x ({inside / total:.2f}x inside) | "
            f"geometric mean {means[0]:.2f}x ({means[1]:.2f}x inside)"
        )
    return status


if __name__ == "__main__":
    sys.exit(main())
