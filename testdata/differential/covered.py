"""Checks that each function of docs/functions.md that DuckDB has too is called in some file of calls/."""

import re
import sys
from pathlib import Path

import duckdb
from grid import CALLS, read

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "functions.md"
# SQL calls these without parentheses.
BARE = r"\b(?:current_\w+|localtime\w*)\b"


def main() -> int:
    supported = re.sub(r"## Refused\n.*?(?=\n## |\Z)", "", MANUAL.read_text(), flags=re.DOTALL).partition("\n## ")[2]
    # Names are in a table's first cell, or in a paragraph that lists them.
    places = re.findall(r"^\| `[^|]*|^`.*", supported, re.MULTILINE)
    ours = {name for place in places for name in re.findall(r"`(\w+)`", place)}
    shared = ours & {name for (name,) in duckdb.execute("SELECT function_name FROM duckdb_functions()").fetchall()}
    lines = (line for path in CALLS.glob("*.txt") for line in read(path, most_types=1))
    calls = " ".join(call.template for line in lines for call in line.calls).lower()
    missing = shared - set(re.findall(rf"\w+(?=\"?\()|{BARE}", calls))
    if missing or not shared:
        sys.exit(f"of {len(shared)} shared functions, no line calls: {' '.join(sorted(missing))}")
    print("every function that DuckDB has too is compared")
    return 0


if __name__ == "__main__":
    sys.exit(main())
