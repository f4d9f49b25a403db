"""Makes a query and its tables smaller while the fault remains."""

import re
from collections.abc import Callable

import pyarrow as pa
from compare import Refusal, Result, show
from engines import Engines, Outcome
from relations import Query
from tables import DAILY, World
from tree import Edits, Node, possible_edits, render, walk

# Plays queries, of which those in the set are ordered.
Player = Callable[[list[str], set[str]], list[Outcome]]
BATCH = 30


def cause(outcome: Outcome) -> str:
    """The first line of the error that decided the verdict, without its names and values."""
    refusal = next((side for side in (outcome.ours, outcome.theirs) if isinstance(side, Refusal)), None)
    line = refusal.message.partition("\n")[0] if refusal else ""
    return re.sub(r"`[^`]*`|\"[^\"]*\"|'[^']*'|\w*\d[\w.]*", "_", line)[:90]


def is_alike(one: Outcome, other: Outcome) -> bool:
    return one.verdict is other.verdict and cause(one) == cause(other)


def smaller_query(query: Query, outcome: Outcome, play: Player) -> tuple[Outcome, bool]:
    """Also says whether the smaller query is still ordered."""

    def is_ordered(edits: Edits) -> bool:
        return query.order is not None and query.order in walk(query.node, edits)

    def attempt(candidates: list[Edits]) -> list[tuple[Edits, Outcome]]:
        texts = [render(query.node, candidate) or "" for candidate in candidates]
        ordered = {text for text, candidate in zip(texts, candidates, strict=True) if is_ordered(candidate)}
        tried.update(texts)
        played = zip(candidates, play(texts, ordered), strict=True)
        return [(candidate, result) for candidate, result in played if is_alike(result, outcome)]

    edits: dict[Node, Node | None] = {}
    tried = {""}
    while True:
        shorter = {}
        for node, replacement in possible_edits(query.node, edits):
            text = render(query.node, {**edits, node: replacement}) or ""
            if len(text) < len(outcome.query) and text not in tried:
                shorter[text] = {**edits, node: replacement}
        if not shorter:
            return outcome, is_ordered(edits)
        kept = attempt([shorter[text] for text in sorted(shorter, key=len)[:BATCH]])
        if kept:
            best, outcome = kept[0]
            edits = dict(best)


def tables_of(world: World, query: str) -> list[str]:
    return [name for name in world.tables if re.search(rf"(FROM|JOIN|PIVOT) \(*{name}\b", query)]


def smaller_tables(world: World, outcome: Outcome, ordered: bool) -> tuple[dict[str, pa.Table], Outcome]:
    tables = {name: world.tables[name] for name in tables_of(world, outcome.query)}
    for name in list(tables):
        step = len(tables[name]) // 2
        while step:
            start = 0
            while start < len(tables[name]) and len(tables[name]) > step:
                rest = pa.concat_tables([tables[name].slice(0, start), tables[name].slice(start + step)])
                with Engines({**tables, name: rest}, world.zone, world.settings) as engines:
                    [result] = engines.compare([outcome.query], {outcome.query} if ordered else ())
                if is_alike(result, outcome):
                    tables[name] = rest
                    outcome = result
                else:
                    start += step
            step //= 2
    return tables, outcome


def describe(tables: dict[str, pa.Table], query: str) -> str:
    """The columns that the query names, with their rows."""
    text = ""
    query = re.sub(r"(FROM|JOIN) \(*\w\b", "", query)
    for name, table in tables.items():
        used = table.select([column for column in table.column_names if re.search(rf"\b{column}\b", query)] or ["id"])
        columns = ", ".join(f"{field.name} {field.type}" for field in used.schema).replace(
            "timestamp[us, tz=UTC]", "tstz"
        )
        text += f"\n  {'daily ' * (name in DAILY)}table {name}({columns}): {show(Result.of(used), limit=20)}"
    return text
