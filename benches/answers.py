"""What the entrants of a contest produced, in a form that can be compared and kept."""

import math
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from deltalake import DeltaTable

Rows = list[list[Any]]
# Engines differ in the widths and zones that they give to equal values.
CANONICAL = {"TIMESTAMP": "epoch_us({})", "DECIMAL": "{}::DECIMAL(18,4)", "UINTEGER": "{}::BIGINT"}


def live_files(table: Path) -> list[str]:
    return sorted(uri.removeprefix("file://") for uri in DeltaTable(table).file_uris())


def summarise(table: Path, untouched: Sequence[Path] = ()) -> tuple[list[Any], int]:
    """The columns, row count and order-free hash of a Delta table or a folder of files; and its bytes.

    A folder also counts as holding each file of `untouched` for which it has no namesake.
    """
    names = None
    if (table / "_delta_log").exists():
        delta = DeltaTable(table)
        files = live_files(table)
        names = {field.name for field in delta.schema().fields} - set(delta.metadata().partition_columns)
    else:
        files = [str(file) for file in table.rglob("*.*")]
        files += [str(file) for file in untouched if not (table / file.name).exists()]
    if not files:
        return [], 0
    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false")
        if files[0].endswith(".csv"):
            rows = db.read_csv(f"{table}/*.csv")
        else:
            rows = db.read_parquet(files, hive_partitioning=False, union_by_name=True)
        types = {name: str(kind) for name, kind in zip(rows.columns, rows.types, strict=True)}
        columns = sorted(names or types)
        cells = [
            next((form for kind, form in CANONICAL.items() if types[name].startswith(kind)), "{}").format(f'"{name}"')
            for name in columns
        ]
        [(count, digest)] = rows.aggregate(f"count(*), sum(hash({', '.join(cells)}))").fetchall()
    return [" ".join(columns), count, digest], sum(Path(file).stat().st_size for file in files)


def arrow_rows(stream: Path) -> Rows:
    columns = pa.ipc.open_stream(stream.read_bytes()).read_all().columns
    return [list(row) for row in zip(*(column.to_pylist() for column in columns), strict=True)]


def same_value(ours: Any, theirs: Any) -> bool:
    """`theirs` has been through JSON, where decimals and dates are text. Only doubles get a tolerance."""
    if ours is None or theirs is None:
        return ours is theirs
    if isinstance(ours, float) or isinstance(theirs, float):
        return math.isclose(float(ours), float(theirs), rel_tol=1e-9)
    if isinstance(ours, int | Decimal):
        return ours == Decimal(theirs)
    return str(ours) == str(theirs)


def difference(ours: Rows, theirs: Rows) -> str | None:
    """The first way in which two ordered results differ."""
    if len(ours) != len(theirs):
        return f"{len(ours)} rows against {len(theirs)}"
    for left, right in zip(ours, theirs, strict=True):
        if len(left) != len(right) or not all(map(same_value, left, right)):
            return f"{left} against {right}"
    return None
