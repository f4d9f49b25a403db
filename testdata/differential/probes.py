"""The tables and queries that try one call on many values at once."""

import itertools
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum

import pyarrow as pa
from compare import Answer, Refusal, Result
from engines import DuckDB
from slots import Domain

SLOT = re.compile(r"\{([a-z_]\w*)\}")
# Rows form an orthogonal array of this prime order, in which any two slots take each pair of values.
ORDER = 17
GROUPS = 24


@dataclass(frozen=True)
class Call:
    template: str
    domains: tuple[Domain, ...]

    @property
    def reads_rows(self) -> bool:
        return self.template.endswith(" FROM rows")

    def filled(self, arguments: list[str]) -> str:
        remaining = iter(arguments)
        return SLOT.sub(lambda _: next(remaining), self.template.removesuffix(" FROM rows"))


class Form(Enum):
    COLUMNS = "as columns"
    FIRST_COLUMN = "with the first as a column"
    LITERALS = "as literals"
    GROUPED = "grouped"
    UNGROUPED = "without GROUP BY"
    WINDOW = "as a window"


@dataclass(frozen=True)
class Case:
    """A row of `grid`, or a group of `rows`, with the place of each slot's value in each of its rows."""

    number: int
    rows: tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Probe:
    call: Call
    form: Form
    cases: tuple[Case, ...]
    columns: tuple[str, ...]

    def literals(self, row: tuple[int, ...]) -> list[str]:
        return [domain.literal(place) for domain, place in zip(self.call.domains, row, strict=True)]

    @property
    def needs_constants(self) -> bool:
        """Such a call may be refused for a literal's value, or for having a column where it wants a literal."""
        return self.form is Form.LITERALS

    def query(self) -> str:
        if self.form is Form.LITERALS:
            calls = (self.call.filled(self.literals(case.rows[0])) for case in self.cases)
            return "SELECT " + ", ".join(f"{call} AS c{place}" for place, call in enumerate(calls))
        return self.query_of(", ".join(str(case.number) for case in self.cases))

    def query_without_rows(self) -> str:
        return "SELECT 1" if self.form is Form.LITERALS else self.query_of("-1")

    def query_of(self, numbers: str) -> str:
        arguments = list(self.columns)
        if self.form is Form.FIRST_COLUMN:
            arguments[1:] = self.literals(self.cases[0].rows[0])[1:]
        call = self.call.filled(arguments)
        if not self.call.reads_rows:
            return f"SELECT n, {call} AS c FROM grid WHERE n IN ({numbers}) ORDER BY n"
        rest = {Form.GROUPED: " GROUP BY g ORDER BY g", Form.WINDOW: " ORDER BY n"}.get(self.form, "")
        key = "0 AS k" if self.form is Form.UNGROUPED else "g"
        return f"SELECT {key}, {call} AS c FROM groups WHERE g IN ({numbers}){rest}"

    def cases_of(self, answer: Answer) -> list[Answer]:
        if isinstance(answer, Refusal) or self.form is Form.UNGROUPED:
            return [answer] * len(self.cases)
        if self.form is Form.LITERALS:
            return [Result(["c"], [(row[place],) for row in answer.rows]) for place in range(len(self.cases))]
        rows: dict[int, list[tuple[object, ...]]] = {case.number: [] for case in self.cases}
        for row in answer.rows:
            rows.setdefault(row[0], []).append(row[1:])
        return [Result(["c"], rows[case.number]) for case in self.cases]

    def first_case(self) -> "Probe":
        return replace(self, cases=self.cases[:1])

    def split(self) -> list["Probe"]:
        size = 1 if len(self.cases) <= ORDER else len(self.cases) // 8
        return [replace(self, cases=self.cases[start : start + size]) for start in range(0, len(self.cases), size)]

    def describe(self, case: Case) -> str:
        if not self.call.reads_rows:
            return f"{self.call.filled(self.literals(case.rows[0]))} {self.form.value}"
        columns = (
            f"{domain.type} of ({', '.join(domain.literals[row[slot]] for row in case.rows)})"
            for slot, domain in enumerate(self.call.domains)
        )
        return f"{self.call.filled(list(columns))} {self.form.value}"


def grid_places(domain: Domain, slot: int) -> list[int]:
    """The value that a slot takes in each row of `grid`. Domains beyond the array's order get further rounds of it."""
    count = len(domain.literals)
    cells = itertools.product(range(3), range(ORDER), range(ORDER))
    return [((low + slot * high) % ORDER + (turn * ORDER if count > ORDER else 0)) % count for turn, high, low in cells]


def group_places(domain: Domain, slot: int) -> list[list[int]]:
    """The values that a slot takes in each group of `rows`. The first groups lean to the domain's plain values."""
    draw = random.Random(f"{domain} {slot}")
    null = len(domain.literals) - 1
    # Of values that compare as equal, later slots take only one.
    twins = ("'-0.0'", "'30 days'", "'24 hours'")
    distinct = [place for place in range(null) if domain.literals[place] not in twins]
    groups = []
    for group in range(GROUPS):
        size = 1 + group % 5
        if slot == 0:
            pool = [null] if group == 1 else [*range(min(null, 7) if group < GROUPS // 2 else null), null]
            groups.append(draw.choices(pool, k=size))
        else:
            groups.append((draw.sample([*distinct, null], k=min(size, len(distinct) + 1)) + [null] * size)[:size])
    return groups


class Layout:
    """The tables `grid` and `groups`, with a column for each domain at each position that a call gives it."""

    def __init__(self, calls: list[Call]) -> None:
        used = dict.fromkeys((domain, slot) for call in calls for slot, domain in enumerate(call.domains))
        self.names = {key: f"x{number}" for number, key in enumerate(used)}
        self.grid = {key: grid_places(*key) for key in used}
        self.groups = {key: group_places(*key) for key in used}
        duckdb = DuckDB({})
        stored = {domain: stored_values(duckdb, domain) for domain, _ in used}
        group_numbers = [group for group in range(GROUPS) for _ in range(1 + group % 5)]
        grid = {"n": pa.array(range(3 * ORDER**2))}
        groups = {"g": pa.array(group_numbers), "n": pa.array(range(len(group_numbers)))}
        for key, name in self.names.items():
            grid[name] = stored[key[0]].take(self.grid[key])
            groups[name] = stored[key[0]].take([place for group in self.groups[key] for place in group])
        self.tables = {"grid": pa.table(grid), "groups": pa.table(groups)}

    def probes(self, call: Call, most_literals: int) -> Iterator[Probe]:
        keys = [(domain, slot) for slot, domain in enumerate(call.domains)]
        columns = tuple(
            self.names[key] if key[0].is_stored else f"CAST({self.names[key]} AS {key[0].type})" for key in keys
        )
        draw = random.Random(repr(call))
        if call.reads_rows:
            rows = (zip(*(self.groups[key][group] for key in keys), strict=True) for group in range(GROUPS))
            groups = tuple(Case(group, tuple(places)) for group, places in enumerate(rows))
            if re.search(r"\bOVER\b", call.template, re.IGNORECASE):
                yield Probe(call, Form.WINDOW, groups, columns)
                return
            yield Probe(call, Form.GROUPED, groups, columns)
            for case in [Case(-1, ()), *draw.sample(groups, min(GROUPS, most_literals // 3))]:
                yield Probe(call, Form.UNGROUPED, (case,), columns)
            return
        first_rows: dict[tuple[int, ...], int] = {} if keys else {(): 0}
        for number, places in enumerate(zip(*(self.grid[key] for key in keys), strict=True)):
            first_rows.setdefault(places, number)
        cases = tuple(Case(number, (places,)) for places, number in first_rows.items())
        yield Probe(call, Form.COLUMNS, cases, columns)
        sample = draw.sample(cases, min(len(cases), most_literals))
        yield Probe(call, Form.LITERALS, tuple(sample), columns)
        if len(keys) > 1:
            firsts = {case.rows[0][0]: case.number for case in cases}
            for rest in dict.fromkeys(case.rows[0][1:] for case in sample[: most_literals // 4]):
                mixed = tuple(Case(number, ((first, *rest),)) for first, number in firsts.items())
                yield Probe(call, Form.FIRST_COLUMN, mixed, columns)


def stored_values(duckdb: DuckDB, domain: Domain) -> pa.Array:
    values = (domain.typed(place) for place in range(len(domain.literals)))
    if not domain.is_stored:
        values = (f"CAST({value} AS VARCHAR)" for value in values)
    return duckdb.table(f"SELECT unnest([{', '.join(values)}])").column(0).combine_chunks()
