"""Tells a wrong decimal from one that is more exact than DuckDB's.

Where a decimal of 38 digits meets one with a longer fraction, as in `coalesce(sum(1.5), 0.25)` or a UNION, DuckDB
rounds the fraction. Spanwise keeps it. DuckDB does too, once no sum or product is that wide.
"""

import re
from dataclasses import replace

from tree import Node, render, sql, walk


def without_wide_decimals(query: Node) -> str:
    nodes = list(walk(query, {}))
    # A window function's cast goes after its OVER clause.
    windowed = {node.parts[0]: node for node in nodes if " OVER (" in node.parts}
    edits = {}
    for node in nodes:
        own_text = "".join(part for part in node.parts if isinstance(part, str))
        # Such a column may be a stored model's sum.
        is_computed_column = own_text == "." and re.fullmatch(r"t\d+\.c\d+", render(node, {}) or "")
        if node.kind == "dec" and (is_computed_column or re.search(r"sum\(| [*+-] ", own_text)):
            wide = windowed.get(node, node)
            edits[wide] = sql("CAST(", replace(wide), " AS DECIMAL(30,8))")
        elif node.kind == "int" and is_computed_column:
            edits[node] = sql("CAST(", replace(node), " AS BIGINT)")
    return render(query, edits) or ""
