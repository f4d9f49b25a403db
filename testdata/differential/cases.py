"""Plays the queries in cases/, each of which must give DuckDB's answer, and some long ones.

    cases.py [FILE…]

An entry is a line and the indented ones after it. Lines that start with `#` are comments.

| Entry | Means |
|---|---|
| A query, or an expression | Its rows are DuckDB's; in the same order if it ends with ORDER BY |
| `QUERY ==> QUERY` | DuckDB lacks the first, and answers the second in its place |
| `QUERY ==> error` | Both refuse it |
| `QUERY ==> refused` | Spanwise lacks it, and says what works instead |
| `table NAME = QUERY` | A table of the file, made by DuckDB. With `daily`, it is partitioned by `ts`. |
| `model NAME = QUERY` | A model that is stored and compared. The zone's queries and later models can read it. |
| `zone NAME` | The zone of the entries that follow; UTC at first |
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
from compare import Answer, Refusal, Verdict, judge
from engines import DuckDB, Engines, Outcome
from stored import Models


def as_query(text: str) -> str:
    return text if re.match(r"(select|with|from|pivot|unpivot)\b", text, re.IGNORECASE) else f"SELECT {text}"


def is_ordered(query: str) -> bool:
    while (outer := re.sub(r"\([^()]*\)", "", query)) != query:
        query = outer
    return "ORDER BY" in query.upper()


def failure(engines: Engines, query: str, expected: str, ours: Answer) -> Outcome | None:
    theirs = engines.duckdb.answer(query if expected in ("", "error", "refused") else as_query(expected))
    verdict = judge(ours, theirs, is_ordered(query))
    wanted = {"error": Verdict.BOTH_REFUSE, "refused": Verdict.WE_REFUSE}.get(expected, Verdict.SAME)
    if expected == "refused" and isinstance(ours, Refusal) and "hint:" in ours.message and verdict is not Verdict.CRASH:
        return None
    return None if verdict is wanted and expected != "refused" else Outcome(query, verdict, ours, theirs)


def daily_settings(table: pa.Table) -> str:
    days = table["ts"].cast(pa.timestamp("us")).cast(pa.date32()).to_pylist()
    first = min(days) - timedelta(1)
    last = max(days) + timedelta(1)
    return f'time = "ts"\nevery = "day"\nstart = "{first}"\nthrough = "{last}"'


def play(path: Path) -> Iterator[Outcome]:
    maker = DuckDB({})
    tables = {}
    settings = {}
    models: dict[str, dict[str, str]] = defaultdict(dict)
    cases: dict[str, list[tuple[str, str]]] = defaultdict(list)
    zone = "UTC"
    for entry in re.sub(r"\n +", " ", path.read_text()).splitlines():
        if named := re.fullmatch(r"(table|daily|model) (\w+) = (.*)", entry):
            word, name, query = named.groups()
            if word == "model":
                models[zone][name] = query
            else:
                tables[name] = maker.table(query)
                settings[name] = daily_settings(tables[name]) if word == "daily" else ""
        elif entry.startswith("zone "):
            zone = entry.split()[1]
        elif entry and not entry.startswith("#"):
            query, _, expected = entry.partition(" ==> ")
            cases[zone].append((as_query(query), expected))
    for zone, listed in cases.items():
        with Engines(tables, zone, settings) as engines:
            stored = Models(engines)
            for name, query in models[zone].items():
                outcome = stored.compare({name: query})[name]
                if outcome.verdict is Verdict.SAME:
                    stored.share(name)
                else:
                    yield outcome
            answers = engines.spanwise.answers([query for query, _ in listed])
            yield from filter(None, (failure(engines, *case, ours) for case, ours in zip(listed, answers, strict=True)))


def long_queries() -> Iterator[str]:
    """benches/planning.py times these."""
    tables = {"t": pa.table({"id": [1, 2], "x": [None, 5]}), "wide": pa.table({f"c{n}": [n] for n in range(4000)})}
    queries = {
        "15 full joins": "SELECT id FROM t " + " ".join(f"FULL JOIN t t{n} USING (id)" for n in range(15)),
        "20 nested coalesces": f"SELECT {'coalesce(' * 20}x{', x + id)' * 20} FROM t",
        "a sum of 500 terms": f"SELECT {' + '.join(f'id * {n}' for n in range(500))} FROM t",
        "4,000 columns": "SELECT * FROM wide",
    }
    with Engines(tables) as engines:
        for name, outcome in zip(queries, engines.compare(list(queries.values())), strict=True):
            if outcome.verdict is not Verdict.SAME:
                yield str(Outcome(name, outcome.verdict, outcome.ours, outcome.theirs))


def main() -> int:
    paths = [Path(name) for name in sys.argv[1:]] or sorted(Path(__file__).with_suffix("").glob("*.txt"))
    failures = [f"{path.name}: {outcome}" for path in paths for outcome in play(path)]
    if not sys.argv[1:]:
        failures += long_queries()
    print(*failures, f"{len(failures)} cases fail" if failures else "every case gives the right answer", sep="\n")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
