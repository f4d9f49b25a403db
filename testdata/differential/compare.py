"""Decides whether Spanwise's answer to a query is DuckDB's.

Arrow values become plain Python ones, so that widths and encodings drop out and kinds stay. Dates and times remain
counts since 1970, since Python's own end at the year 9999.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple

import pyarrow as pa

Row = tuple[Any, ...]
DOUBLE_TOLERANCE = 1e-11
FLOAT_TOLERANCE = 1e-6
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
CRASH = re.compile(r"panic|internal error", re.IGNORECASE)


class Tagged(NamedTuple):
    """A value that equals only values of its kind. Those of lists, structs and maps are tuples of members."""

    kind: str
    value: Any


class Single(float):
    """A float of 32 bits."""


NAN = Tagged("float", "nan")


@dataclass(frozen=True)
class Refusal:
    message: str


@dataclass(frozen=True)
class Result:
    names: list[str]
    rows: list[Row]

    @staticmethod
    def of(table: pa.Table) -> "Result":
        columns = ([value for chunk in column.chunks for value in values(chunk)] for column in table.columns)
        return Result(table.column_names, list(zip(*columns, strict=True)))


Answer = Result | Refusal


class Verdict(Enum):
    SAME = "same"
    BOTH_REFUSE = "both refuse"
    WE_REFUSE = "only we refuse"
    DUCKDB_REFUSES = "only DuckDB refuses"
    MORE_EXACT = "more exact than DuckDB"
    DUCKDB_UNSURE = "DuckDB disagrees with itself"
    DISAGREE = "DISAGREE"
    CRASH = "CRASH"

    @property
    def is_failure(self) -> bool:
        return self in (Verdict.DISAGREE, Verdict.CRASH)


def tagged(kind: str, members: list[Any]) -> list[Any]:
    return [None if member is None else Tagged(kind, member) for member in members]


def counts(array: pa.Array, factor: int) -> list[int | None]:
    integers = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64()).to_pylist()
    return [None if count is None else count * factor for count in integers]


def values(array: pa.Array) -> list[Any]:
    kind = array.type
    if pa.types.is_integer(kind) or pa.types.is_string(kind) or pa.types.is_decimal(kind):
        return list(array.to_pylist())
    if pa.types.is_floating(kind):
        make = float if pa.types.is_float64(kind) else Single
        return [None if number is None else NAN if math.isnan(number) else make(number) for number in array.to_pylist()]
    if pa.types.is_boolean(kind):
        return tagged("boolean", array.to_pylist())
    if pa.types.is_date32(kind):
        return tagged("date", counts(array, 1))
    if pa.types.is_timestamp(kind):
        return tagged("timestamptz" if kind.tz else "timestamp", counts(array, NANOSECONDS[kind.unit]))
    if pa.types.is_time(kind):
        return tagged("time", counts(array, NANOSECONDS[kind.unit]))
    if pa.types.is_duration(kind):
        return tagged("interval", [None if n is None else (0, 0, n) for n in counts(array, NANOSECONDS[kind.unit])])
    if pa.types.is_interval(kind):
        return tagged("interval", [None if parts is None else tuple(parts) for parts in array.to_pylist()])
    if pa.types.is_dictionary(kind):
        return values(array.dictionary_decode())
    if isinstance(kind, pa.BaseExtensionType):
        return values(array.storage)
    if pa.types.is_struct(kind):
        fields = [tagged_field(field.name, values(member)) for field, member in zip(kind, array.flatten(), strict=True)]
        rows = enumerate(array.is_valid().to_pylist())
        return [Tagged("struct", tuple(field[row] for field in fields)) if valid else None for row, valid in rows]
    if pa.types.is_map(kind):
        entries = (None if item.values is None else item.values.flatten() for item in array)
        return tagged("map", [pair and tuple(zip(*map(values, pair), strict=True)) for pair in entries])
    if pa.types.is_nested(kind) and not pa.types.is_union(kind):
        return tagged("list", [None if item.values is None else tuple(values(item.values)) for item in array])
    return list(array.to_pylist())


def tagged_field(name: str, members: list[Any]) -> list[Tagged]:
    """DuckDB's unnamed structs reach Arrow with made-up names, so those do not count."""
    label = "" if re.fullmatch(r"(v|c|element)\d+", name) else name.lower()
    return [Tagged(f"{label}:", member) for member in members]


def same_value(ours: Any, theirs: Any) -> bool:
    """Only a float of DuckDB's has a tolerance: where its value is exact, ours must be."""
    if isinstance(theirs, float) and isinstance(ours, float | int | Decimal):
        tolerance = FLOAT_TOLERANCE if isinstance(theirs, Single) else DOUBLE_TOLERANCE
        return math.isclose(ours, theirs, rel_tol=tolerance)
    if isinstance(ours, float) and isinstance(theirs, Decimal):
        return theirs in (ours, Decimal(repr(ours)))
    if isinstance(ours, tuple) and isinstance(theirs, tuple):
        return len(ours) == len(theirs) and all(map(same_value, ours, theirs))
    return bool(ours == theirs)


def unmatched(ours: list[Row], theirs: list[Row]) -> tuple[list[Row], list[Row]]:
    """The rows of each side that have no partner on the other."""
    our_counts = Counter(ours)
    their_counts = Counter(theirs)
    missing = list((their_counts - our_counts).elements())
    extra = []
    for row in (our_counts - their_counts).elements():
        partner = next((place for place, other in enumerate(missing) if same_value(row, other)), None)
        if partner is None:
            extra.append(row)
        else:
            del missing[partner]
    return extra, missing


def same_rows(ours: Result, theirs: Result, ordered: bool) -> bool:
    if len(ours.names) != len(theirs.names) or len(ours.rows) != len(theirs.rows):
        return False
    if all(map(same_value, ours.rows, theirs.rows)):
        return True
    return not ordered and unmatched(ours.rows, theirs.rows) == ([], [])


def judge(ours: Answer, theirs: Answer, ordered: bool = False) -> Verdict:
    if isinstance(ours, Refusal):
        if CRASH.search(ours.message):
            return Verdict.CRASH
        return Verdict.BOTH_REFUSE if isinstance(theirs, Refusal) else Verdict.WE_REFUSE
    if isinstance(theirs, Refusal):
        return Verdict.DUCKDB_REFUSES
    return Verdict.SAME if same_rows(ours, theirs, ordered) else Verdict.DISAGREE


def show_value(value: Any) -> str:
    if value is None:
        return "NULL"
    if not isinstance(value, tuple):
        return str(value) if isinstance(value, Decimal) else repr(value)
    if not isinstance(value, Tagged):
        return f"({', '.join(map(show_value, value))})"
    if value.kind == "date":
        return f"date {show_day(value.value)}"
    if value.kind in ("time", "timestamp", "timestamptz"):
        days, nanoseconds = divmod(value.value, 86_400 * 10**9)
        seconds, fraction = divmod(nanoseconds, 10**9)
        clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:09}".rstrip("0").rstrip(".")
        if value.kind == "time":
            return f"time {clock}" + f" + {days} days" * bool(days)
        return f"{value.kind} {show_day(days)} {clock}" + "Z" * (value.kind == "timestamptz")
    if value.kind == "interval":
        return "interval {} months {} days {} ns".format(*value.value)
    return str(value.value).lower() if value.kind in ("boolean", "float") else value.kind + show_value(value.value)


def show_day(days: int) -> str:
    """The calendar repeats every 400 years, which brings any day within Python's range."""
    cycles, rest = divmod(days, 146_097)
    day = pa.scalar(rest, pa.date32()).as_py()
    return f"{day.year + 400 * cycles:04}-{day.month:02}-{day.day:02}"


def show(answer: Answer, limit: int = 6) -> str:
    if isinstance(answer, Refusal):
        return f"error: {answer.message[:240]}"
    rows = [" | ".join(show_value(value)[:120] for value in row) for row in answer.rows[:limit]]
    return "; ".join(rows) + f"; … {len(answer.rows)} rows" * (len(answer.rows) > limit) if rows else "no rows"
