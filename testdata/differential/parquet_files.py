"""Loads each Parquet file below a folder, and compares the stored rows with pyarrow's reading of it.

    python parquet_files.py FOLDER

It is meant for the `data` folder of https://github.com/apache/parquet-testing. Each file is read stored and in place.
Refusals are printed with their causes, to be judged by eye. The status is 1 if any rows differ, or the binary crashes.
"""

import math
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

BINARY = os.environ.get("SPANWISE", "spanwise")
MICROS_PER_TICK = {"s": 10**6, "ms": 10**3, "us": 1}
# Spark wrote this time in the year 290000, and pyarrow wraps it. The value is from the file's own notes.
CORRECTIONS = {"int96_from_spark.parquet": ("a", 5, 9089380393200000000 * 1000)}


def plain(value: Any) -> Any:
    """An Arrow scalar as Python values that are equal whichever type holds them."""
    kind = value.type
    if not value.is_valid:
        return None
    if isinstance(kind, pa.BaseExtensionType) or pa.types.is_dictionary(kind):
        return plain(value.value)
    if pa.types.is_timestamp(kind):
        return value.value if kind.unit == "ns" else value.value * MICROS_PER_TICK[kind.unit] * 1000
    if pa.types.is_struct(kind):
        return {name: plain(member) for name, member in value.items()}
    if pa.types.is_nested(kind):
        items = [plain(item) for item in value.values]
        return [list(entry.values()) for entry in items] if pa.types.is_map(kind) else items
    if pa.types.is_floating(kind):
        number = float(value.as_py())
        return "NaN" if math.isnan(number) else number.hex()
    return value.as_py()


def columns(table: Any) -> dict[str, list[Any]]:
    return {name: [plain(value) for value in table[name]] for name in table.column_names}


def load(file: Path, stores: bool) -> Any:
    """The table, or the first line of the error."""
    with tempfile.TemporaryDirectory() as folder:
        entry = f'[sources.t]\ntype = "files"\npath = "{file}"\nformat = "parquet"\nstore = {str(stores).lower()}\n'
        Path(folder, "spanwise.toml").write_text(entry)
        for command in (["run"], ["sql", "--format", "arrow", "SELECT * FROM t"]):
            done = subprocess.run([BINARY, "--jobs", "1", *command], cwd=folder, capture_output=True, check=False)
            if done.returncode != 0:
                return done.stderr.decode().partition("\n")[0].removeprefix("error: ").removeprefix("t: ")
        return pa.ipc.open_stream(done.stdout).read_all()


def judge(file: Path, stores: bool) -> tuple[str, str]:
    ours = load(file, stores)
    if isinstance(ours, str):
        return ("CRASHED" if not ours or "internal error" in ours or "panicked" in ours else "refused"), ours
    try:
        # In nanoseconds, pyarrow wraps INT96 times that are far off.
        theirs = columns(pq.ParquetFile(file, coerce_int96_timestamp_unit="us").read())
    except (pa.ArrowException, OSError) as error:
        return "loaded, but pyarrow refuses", str(error).partition("\n")[0]
    if file.name in CORRECTIONS:
        column, row, value = CORRECTIONS[file.name]
        theirs[column][row] = value
    found = columns(ours)
    differing = [name for name in {**found, **theirs} if found.get(name) != theirs.get(name)]
    return ("DIFFERS", ", ".join(differing)) if differing else ("equal", "")


def main() -> int:
    folder = Path(sys.argv[1]).resolve()
    files = sorted(file for file in folder.rglob("*.parquet*") if file.suffix in (".parquet", ".encrypted"))
    counts: Counter[tuple[str, str]] = Counter()
    for file in files:
        verdicts = {"stored": judge(file, True), "in place": judge(file, False)}
        for mode, (verdict, detail) in verdicts.items():
            counts[mode, verdict] += 1
            if verdict != "equal" and (mode == "stored" or verdict != verdicts["stored"][0]):
                print(f"{file.relative_to(folder)}, {mode}: {verdict}: {detail}", flush=True)
    for (mode, verdict), count in sorted(counts.items()):
        print(f"{mode}: {count} of {len(files)} {verdict}")
    return int(not files or any(verdict.isupper() for _, verdict in counts))


if __name__ == "__main__":
    sys.exit(main())
