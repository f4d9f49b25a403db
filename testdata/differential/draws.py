"""Compares drawn queries over drawn tables with DuckDB, through `spanwise sql` and as stored models.

Each seed gives a zone, five tables and the same queries every time. Most run through `sql`. Some of those are also
stored whole, one in twenty is stored by the day, and a few read the stored tables and are stored in turn.
The status is 1 after a disagreement or a crash, or if too few queries gave rows on both sides.
"""

import argparse
import multiprocessing
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from random import Random

from compare import Result, Verdict, judge, show
from engines import Engines, Outcome
from exact import without_wide_decimals
from expressions import OUTPUTS
from queries import Queries
from relations import Query
from shrink import cause, describe, smaller_query, smaller_tables, tables_of
from stored import Models, as_stored
from tables import World
from tree import render, sql

QUERIES = 200
# The numbers of the queries of each use. Those that read models come last.
DAILY = range(10)
WHOLE = range(10, 30)
STARS = range(30, 38)
CHAINED = range(QUERIES - 4, QUERIES)
STORABLE = [kind for kind in OUTPUTS if kind != "interval"]
LEAST_ANSWERED = 0.9
LEAST_WITH_ROWS = 0.6


@dataclass
class Tally:
    verdicts: Counter[tuple[str, Verdict]] = field(default_factory=Counter)
    with_rows: int = 0
    # By verdict and cause: how often it arose, and its shortest example.
    causes: Counter[tuple[Verdict, str]] = field(default_factory=Counter)
    examples: dict[tuple[Verdict, str], str] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        self.verdicts += other.verdicts
        self.with_rows += other.with_rows
        self.causes += other.causes
        for key, example in other.examples.items():
            self.examples[key] = min(example, self.examples.get(key, example), key=len)


class Round:
    """The queries of one seed."""

    def __init__(self, seed: int, world: World, engines: Engines) -> None:
        self.seed = seed
        self.world = world
        self.engines = engines
        self.models = Models(engines)
        self.queries: dict[int, Query] = {}

    def draw(self, number: int, stored: list[Query]) -> str:
        drawer = Queries(Random(f"{self.seed}/{number}"), self.world)
        drawer.named += stored
        if number in DAILY or number in STARS:
            self.queries[number] = drawer.daily() if number in DAILY else drawer.star()
        else:
            self.queries[number] = drawer.statement(STORABLE if number in WHOLE or number in CHAINED else OUTPUTS)
        return render(self.queries[number].node, {}) or ""

    def play(self, only: int | None) -> Iterator[tuple[int, str, Outcome]]:
        """Each query's number, the way in which it ran, and its outcome."""
        numbers = [
            number for number in range(QUERIES) if only in (None, number) or (only in CHAINED and number in WHOLE)
        ]
        texts = {number: self.draw(number, []) for number in numbers if number not in CHAINED}
        ordered = {text for number, text in texts.items() if self.queries[number].order}
        outcomes = dict(zip(texts, self.engines.compare(list(texts.values()), ordered), strict=True))
        yield from ((number, "sql", outcome) for number, outcome in outcomes.items())
        sound = [number for number in (*DAILY, *WHOLE) if number in texts and outcomes[number].verdict is Verdict.SAME]
        stored = self.models.compare({model_name(number): texts[number] for number in sound})
        yield from ((number, way(number), stored[model_name(number)]) for number in sound)
        readable = [
            number for number in sound if number in WHOLE and stored[model_name(number)].verdict is Verdict.SAME
        ]
        inputs = [self.as_table(number) for number in readable[:4]]
        chained = {number: self.draw(number, inputs) for number in numbers if number in CHAINED}
        stored = self.models.compare({model_name(number): text for number, text in chained.items()})
        yield from ((number, way(number), stored[model_name(number)]) for number in chained)

    def reviewed(self, number: int, how: str, outcome: Outcome) -> Outcome:
        if outcome.verdict is not Verdict.DISAGREE:
            return outcome
        query = without_wide_decimals(self.queries[number].node)
        exact = self.engines.duckdb.answer(query if how == "sql" else as_stored(self.engines, query))
        verdict = judge(outcome.ours, exact, ordered=how == "sql" and self.queries[number].order is not None)
        return replace(outcome, verdict=Verdict.MORE_EXACT) if verdict is Verdict.SAME else outcome

    def as_table(self, number: int) -> Query:
        self.models.share(model_name(number))
        columns = [
            replace(column, node=sql(column.name, kind="tstz" if column.kind == "ts" else column.kind))
            for column in self.queries[number].columns
        ]
        return Query(sql(model_name(number)), columns)

    def shrunk(self, number: int, how: str, outcome: Outcome) -> str:
        def play_stored(texts: list[str], _: set[str]) -> list[Outcome]:
            models = {f"{model_name(number)}_{place}": text for place, text in enumerate(texts)}
            outcomes = self.models.compare(models)
            self.models.forget(list(models))
            return list(outcomes.values())

        outcome, ordered = smaller_query(
            self.queries[number], outcome, self.engines.compare if how == "sql" else play_stored
        )
        tables = {name: self.world.tables[name] for name in tables_of(self.world, outcome.query)}
        if how == "sql" and outcome.verdict in (Verdict.DISAGREE, Verdict.DUCKDB_UNSURE):
            tables, outcome = smaller_tables(self.world, outcome, ordered)
        inputs = (
            f"\n  model {name}: {text}" for name, text in self.models.built.items() if f" {name} " in outcome.query
        )
        return f"{outcome}{describe(tables, outcome.query)}{''.join(inputs)}"


def model_name(number: int) -> str:
    return f"{'d' if number in DAILY else 'm'}{number}"


def way(number: int) -> str:
    return "daily model" if number in DAILY else "whole model"


def play_seed(arguments: argparse.Namespace, seed: int) -> Tally:
    world = World.draw(seed)
    tally = Tally()
    with Engines(world.tables, world.zone, world.settings) as engines:
        played = Round(seed, world, engines)
        for number, how, found in list(played.play(arguments.query)):
            outcome = played.reviewed(number, how, found)
            verdict = outcome.verdict
            replay = f"\n  {how} in {world.zone}; replay: draws.py {seed} --query {number}"
            tally.verdicts[how, verdict] += 1
            tally.with_rows += verdict is Verdict.SAME and isinstance(outcome.ours, Result) and bool(outcome.ours.rows)
            if number == arguments.query:
                print(f"{outcome}\n  ({how})")
            if verdict.is_failure or (number == arguments.query and verdict is not Verdict.SAME):
                shrinks = len(tally.failures) < arguments.shrink
                tally.failures.append((played.shrunk(number, how, outcome) if shrinks else str(outcome)) + replay)
            if verdict in (Verdict.WE_REFUSE, Verdict.DUCKDB_REFUSES, Verdict.DUCKDB_UNSURE, Verdict.CRASH):
                key = (verdict, cause(outcome))
                refusal = outcome.theirs if verdict is Verdict.DUCKDB_REFUSES else outcome.ours
                example = f"{show(refusal)}\n  {outcome.query}{replay}"
                tally.add(Tally(causes=Counter([key]), examples={key: example}))
    return tally


def print_counts(tally: Tally) -> None:
    for (verdict, text), count in sorted(tally.causes.items(), key=lambda item: (item[0][0].value, -item[1])):
        print(f"{count} × {verdict.value}: {tally.examples[verdict, text]}")
    ways: dict[str, list[str]] = defaultdict(list)
    for (how, verdict), count in tally.verdicts.most_common():
        ways[how].append(f"{count} {verdict.value}")
    for how, counts in ways.items():
        print(f"{how}: {', '.join(counts)}")
    print(f"{tally.with_rows} of {tally.verdicts.total()} gave the same rows, and not just none")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seeds", help=f"a seed, or a range such as 1-1000; each has {QUERIES} queries")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--query", type=int, help="play only this query, print it, and shrink it unless both agree")
    parser.add_argument("--shrink", type=int, default=3, help="the most failures to shrink for each seed")
    parser.add_argument("--quiet", action="store_true", help="print the counts only if the test fails")
    arguments = parser.parse_args()
    first, _, last = arguments.seeds.partition("-")
    total = Tally()
    with ProcessPoolExecutor(arguments.processes, multiprocessing.get_context("spawn")) as pool:
        for tally in pool.map(partial(play_seed, arguments), range(int(first), int(last or first) + 1)):
            total.add(tally)
            for failure in tally.failures:
                print(failure, flush=True)
    count = total.verdicts.total()
    failed = sum(times for (_, verdict), times in total.verdicts.items() if verdict.is_failure)
    if arguments.query is not None:
        return int(failed > 0)
    same = sum(times for (_, verdict), times in total.verdicts.items() if verdict is Verdict.SAME)
    enough = same >= LEAST_ANSWERED * count and total.with_rows >= LEAST_WITH_ROWS * count
    enough &= all(total.verdicts[how, Verdict.SAME] for how in ("daily model", "whole model"))
    if failed or not enough or not arguments.quiet:
        print_counts(total)
    print(f"{failed} failures" if failed else "no disagreement" if enough else "too few queries were answered")
    return int(failed > 0 or not enough)


if __name__ == "__main__":
    sys.exit(main())
