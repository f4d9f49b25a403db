"""Compares calls with DuckDB over a grid of argument types and edge values.

    grid.py [FILE…] [--only WORD] [--refusals] [--dry]

A file in calls/ has one call a line. Empty lines, and those that start with `#`, are skipped.

| Line | Means |
|---|---|
| `left({text}, {integer})` | Each slot takes each of its types, and their values: as columns, literals, and both |
| `round({double}, 2)`, `pi()` | Everything else is plain SQL |
| `date_trunc({'day' | 'week'}, {date})` | One line for each choice between ` | `, which may be any SQL without braces |
| `slot part VARCHAR = 'day' | 'week'` | A slot for the rest of the file. NULL is added. Repeat it to add a type. |
| `zones UTC America/New_York` | The zones in which the rest of the file is played; UTC at first |
| `arg_max({any}, {number}) FROM rows` | An aggregate: with GROUP BY, and without it, also over no rows |
| `sum({int}) OVER (PARTITION BY g ORDER BY n) FROM rows` | A window function |

`rows` has small groups `g`, and a unique `n` to order by. Within a group the values of the first slot may repeat,
and those of later slots do not, so that they can be keys without ties. A call has up to six slots:

| Slots | Types; slots.py has the values |
|---|---|
| tinyint, smallint, int, bigint, float, double, boolean, text, blob | That type, with its extremes |
| date, timestamp, timestamptz, time, interval | The same |
| small | Integers from -20 to 20, for counts and lengths that take memory |
| integer, decimal, number, moment, any | Several types. A moment is a date or either timestamp. |
| integers, doubles, texts, nested; list | Lists; the first three of them |
| struct, json | `STRUCT(a INTEGER, b VARCHAR)`; text that is mostly JSON |

Each pair of values meets. A query that either side refuses is split until its cases stand alone, so that one bad value
hides nothing. The status is 1 after a disagreement, a crash, or a line that never gave both sides a value.
"""

import argparse
import itertools
import random
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from compare import Refusal, Result, Verdict, judge, show
from engines import DuckDB, Engines, Outcome
from probes import SLOT, Call, Layout, Probe
from slots import SLOTS, Domain

CHOICE = re.compile(r"\{([^{}]* \| [^{}]*)\}")
CALLS = Path(__file__).parent / "calls"


@dataclass
class Line:
    place: str
    text: str
    zones: list[str]
    calls: list[Call]
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    examples: dict[Verdict, list[Outcome]] = field(default_factory=lambda: defaultdict(list))


def choices(text: str) -> list[str]:
    found = CHOICE.search(text)
    if not found:
        return [text]
    options = found[1].split(" | ")
    return [each for option in options for each in choices(text[: found.start()] + option + text[found.end() :])]


def read(path: Path, most_types: int) -> Iterator[Line]:
    own: dict[str, list[Domain]] = defaultdict(list)
    zones = ["UTC"]
    for number, text in enumerate(map(str.strip, path.read_text().splitlines()), 1):
        if slot := re.fullmatch(r"slot (\w+) (.+?) = (.*)", text):
            own[slot[1]].append(Domain.of(slot[2].upper(), slot[3]))
        elif text.startswith("zones "):
            zones = text.split()[1:]
        elif text and not text.startswith("#"):
            slots = SLOTS | own
            calls = []
            for template in choices(text):
                if unknown := set(SLOT.findall(template)) - set(slots):
                    sys.exit(f"{path}:{number}: no slot is called {unknown.pop()}")
                types = list(itertools.product(*(slots[name] for name in SLOT.findall(template))))
                random.Random(template).shuffle(types)
                calls += [Call(template, domains) for domains in types[:most_types]]
            yield Line(f"{path.name}:{number}", text, zones, calls)


def record(line: Line, probe: Probe, outcome: Outcome, zone: str) -> None:
    """Counts each case of a query that needs no more splitting."""
    ours = probe.cases_of(outcome.ours)
    theirs = probe.cases_of(outcome.theirs)
    for case, our_answer, their_answer in zip(probe.cases, ours, theirs, strict=True):
        verdict = outcome.verdict
        if verdict in (Verdict.DISAGREE, Verdict.DUCKDB_UNSURE):
            verdict = Verdict.SAME if judge(our_answer, their_answer, ordered=True) is Verdict.SAME else verdict
        line.verdicts[verdict] += 1
        if verdict not in (Verdict.SAME, Verdict.BOTH_REFUSE):
            label = probe.describe(case) + f" in {zone}" * (zone != "UTC")
            line.examples[verdict].append(Outcome(label, verdict, our_answer, their_answer))


def play(lines: list[Line], zone: str, literals: int) -> None:
    layout = Layout([call for line in lines for call in line.calls])
    pending = [(line, probe) for line in lines for call in line.calls for probe in layout.probes(call, literals)]
    with Engines(layout.tables, zone) as engines:
        first_round = True
        while pending:
            queries = [probe.query() for _, probe in pending]
            outcomes = engines.compare(queries, ordered=set(queries))
            refused = []
            for (line, probe), outcome in zip(pending, outcomes, strict=True):
                if len(probe.cases) > 1 and Refusal in (type(outcome.ours), type(outcome.theirs)):
                    refused.append((line, probe, outcome))
                else:
                    record(line, probe, outcome, zone)
            # A refusal of the types needs no splitting: it comes without any row too.
            empty = [probe.query_without_rows() for _, probe, _ in refused if first_round]
            without_rows = dict(zip(empty, engines.compare(empty), strict=True))
            pending = []
            for line, probe, outcome in refused:
                typed = without_rows.get(probe.query_without_rows())
                if typed and typed.verdict is not Verdict.SAME and probe.call.domains and not probe.needs_constants:
                    record(line, probe.first_case(), typed, zone)
                else:
                    pending += [(line, part) for part in probe.split()]
            first_round = False


def report(line: Line, arguments: argparse.Namespace) -> bool:
    """Prints what is wrong with a line, and returns whether it passes."""
    passes = line.verdicts[Verdict.SAME] > 0 and not any(verdict.is_failure for verdict in line.verdicts)
    shown = [verdict for verdict in line.examples if verdict.is_failure or arguments.refusals or not passes]
    if shown or not passes:
        print(f"{line.place}: {line.text}  [{summary(line.verdicts)}]")
    for verdict in shown:
        kinds: dict[str, Outcome] = {}
        for example in line.examples[verdict]:
            refusal = next((side for side in (example.ours, example.theirs) if isinstance(side, Refusal)), None)
            kinds.setdefault(re.sub(r"\d+|'.*'|\".*\"", "", refusal.message) if refusal else example.query, example)
        for example in list(kinds.values())[: arguments.examples]:
            print(f"  {verdict.value}: {example.query}\n    ours {show(example.ours)}, DuckDB {show(example.theirs)}")
    return passes


def summary(verdicts: Counter[Verdict]) -> str:
    return ", ".join(f"{verdicts[verdict]} {verdict.value}" for verdict in Verdict if verdicts[verdict])


def rehearse(lines: list[Line]) -> int:
    """Prints the lines that DuckDB refuses with all of their types."""
    layout = Layout([call for line in lines for call in line.calls])
    duckdb = DuckDB(layout.tables)
    status = 0
    for line in lines:
        probes = (probe for call in line.calls for probe in layout.probes(call, 8))
        answer: Result | Refusal = Refusal("no case")
        if not any(isinstance(answer := duckdb.answer(part.query()), Result) for p in probes for part in p.split()):
            print(f"{line.place}: {line.text}\n  {show(answer)}")
            status = 1
    return status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path, default=sorted(CALLS.glob("*.txt")))
    parser.add_argument("--only", default="", help="play the lines that match this regular expression")
    parser.add_argument("--refusals", action="store_true", help="also show what only one side refuses")
    parser.add_argument("--examples", type=int, default=3, help="how many to show of each line and verdict")
    parser.add_argument("--types", type=int, default=50, help="the most combinations of types for a call")
    parser.add_argument("--literals", type=int, default=16, help="the most cases as literals for each of those")
    parser.add_argument("--quiet", action="store_true", help="print the counts only if a line fails")
    parser.add_argument("--dry", action="store_true", help="only check that DuckDB answers each line")
    arguments = parser.parse_args()
    lines = [line for path in arguments.files for line in read(path, arguments.types)]
    lines = [line for line in lines if re.search(arguments.only, line.text)]
    if not lines:
        sys.exit("there is no call to compare")
    if arguments.dry:
        return rehearse(lines)
    for zone in sorted({zone for line in lines for zone in line.zones}):
        play([line for line in lines if zone in line.zones], zone, arguments.literals)
    failed = [line for line in lines if not report(line, arguments)]
    if failed or not arguments.quiet:
        print(summary(sum((line.verdicts for line in lines), Counter())))
    print(f"{len(failed)} of {len(lines)} lines fail" if failed else "every call gives DuckDB's value, or an error")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
