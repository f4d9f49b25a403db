"""Draws small tables whose columns have the same names and different types, and literals that meet their values."""

import math
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from random import Random
from typing import Any

import pyarrow as pa

# An instant at which each zone's clocks change, or else a day that ends a month.
CHANGES = [
    ("UTC", "2024-03-01 00:00"),
    ("UTC", "2025-01-01 00:00"),
    ("America/New_York", "2024-03-10 07:00"),
    ("America/New_York", "2024-11-03 06:00"),
    ("Europe/Berlin", "2024-10-27 01:00"),
    ("Asia/Kolkata", "2024-02-29 18:30"),
    ("Australia/Lord_Howe", "2024-04-06 15:00"),
    ("America/Sao_Paulo", "2018-11-04 03:00"),
]
MINUTES = [-1500, -1440, -1410, -200, -60, -30, 0, 0, 30, 60, 330, 1020, 1380, 1440]
WORDS = ["", "a", "b", "ab", "Ab", "a b", " a ", "a,b", "a_c", "50%", "é", "12", "-3", "1.5", "more than twelve bytes"]
DECIMALS = ["0", "1", "2", "-1", "0.5", "2.5", "-2.5", "10", "1.19", "0.05", "-12.345", "99.99"]
# Sums of these are exact in any order.
TAME = [0.0, -0.0, 1.0, 2.0, -1.0, 0.5, 1.5, 2.5, -2.25, 5.0, 100.0]
SPECIAL = [math.nan, math.inf, -math.inf]
KINDS = {
    "id": "int",
    "k": "int",
    "i": "int",
    "d": "dec",
    "f": "float",
    "e": "float",
    "g": "text",
    "s": "text",
    "b": "bool",
    "dt": "date",
    "ts": "tstz",
    "born": "tstz",
    "l": "list",
}
WHOLE = ["a", "b", "c"]
DAILY = ["p", "q"]


@dataclass
class World:
    """The tables of one seed. Each has a unique `id`, and no NULL in it, nor in the `ts` of a daily one."""

    zone: str
    change: datetime
    tables: dict[str, pa.Table]

    @staticmethod
    def draw(seed: int) -> "World":
        draw = Random(seed)
        zone, change = draw.choice(CHANGES)
        world = World(zone, datetime.fromisoformat(change).replace(tzinfo=UTC), {})
        extremes = draw.choice([0, 0, 0, 0.08])
        sizes = [draw.choice([6, 8, 10, 20]), draw.randint(3, 7), draw.choice([0, 1, 2, 2, 4, 5]), 9, 5]
        for name, size in zip(WHOLE + DAILY, sizes, strict=True):
            world.tables[name] = world.table(draw, size, extremes, name in DAILY)
        return world

    @property
    def settings(self) -> dict[str, str]:
        first, last = (self.change.date() + timedelta(days) for days in (-2, 2))
        return dict.fromkeys(DAILY, f'time = "ts"\nevery = "day"\nstart = "{first}"\nthrough = "{last}"')

    def instants(self) -> list[datetime]:
        return [self.change + timedelta(minutes=minutes) for minutes in MINUTES]

    def days(self) -> list[date]:
        return [self.change.date() + timedelta(days) for days in (-31, -30, -1, 0, 0, 1, 7)] + [date(2024, 1, 31)]

    def table(self, draw: Random, size: int, extremes: float, is_daily: bool) -> pa.Table:
        def column(kind: pa.DataType, usual: list[Any], rare: list[Any], nulls: float | None = None) -> pa.Array:
            nulls = draw.choice([0, 0.15, 0.15, 0.3]) if nulls is None else nulls
            cells = [draw.choice(rare if rare and draw.random() < extremes else usual) for _ in range(size)]
            return pa.array([None if draw.random() < nulls else cell for cell in cells], kind)

        widths = [pa.int8(), pa.int16(), pa.int32(), pa.int32(), pa.int64(), pa.int64()]
        integer = draw.choice(widths[1:])
        limit = 2 ** (integer.bit_width - 1)
        large = [limit - 1, -limit, min(limit - 2, 2**53 + 1)]
        precision, scale = draw.choice([(10, 2), (10, 2), (5, 1), (18, 3), (24, 4)])
        decimals = [round(Decimal(text), scale) for text in DECIMALS]
        widest = Decimal(10**precision - 1).scaleb(-scale)
        specials = draw.choice([[], SPECIAL])
        instant = pa.timestamp("us", "UTC")
        others = [self.change - timedelta(days=days, minutes=30) for days in (0, 1, 29, 30, 31, 366)]
        others += [datetime(1950, 6, 15, 8, tzinfo=UTC), self.change + timedelta(microseconds=123456)]
        stamps = ["2024-01-01 10:00", str(self.change.date())]
        return pa.table(
            {
                "id": pa.array(draw.sample(range(1, size + 3), size), draw.choice(widths)),
                "k": column(draw.choice(widths), [0, 1, 1, 2, 3], []),
                "i": column(integer, [0, 1, 2, 3, 5, 7, 10, -1, -4, 25], large),
                "d": column(pa.decimal128(precision, scale), decimals, [widest, -widest]),
                "f": column(draw.choice([pa.float64(), pa.float64(), pa.float32()]), TAME + specials, SPECIAL),
                "e": column(pa.float64(), [0.0, -0.0, 0.1, 1.19, 3.0, -7.7, 1e-20, *specials], [1.7e308, 2.0**63]),
                "g": column(pa.string(), ["a", "a", "b", "c"], []),
                "s": column(pa.string(), WORDS + stamps, ["日本🙂", "it's", "\\"]),
                "b": column(pa.bool_(), [True, False], []),
                "dt": column(pa.date32(), self.days(), [date(9999, 12, 31), date(1969, 12, 31)]),
                "ts": column(instant, self.instants(), [], 0 if is_daily else None),
                "born": column(instant, others, [datetime(1969, 12, 31, 23, 59, 59, 999999, UTC)]),
                "l": column(pa.list_(pa.int32()), [[], [1], [1, 2], [3, 1, 3], [2, None], [None]], []),
            }
        )

    def literal(self, draw: Random, kind: str) -> str:
        match kind:
            case "int":
                return draw.choice(["0", "1", "1", "2", "2", "3", "5", "7", "10", "(-1)", "(-4)", "100"])
            case "dec":
                return draw.choice(["0.0", "1.0", "0.5", "2.50", "1.19", "(-2.5)", "10.00", "0.001"])
            case "float" | "approx":
                special = f"CAST('{draw.choice(['nan', 'inf', '-inf', '-0.0'])}' AS DOUBLE)"
                return draw.choice(["0e0", "1e0", "1e3", "2.5e0", "1e-1", "CAST(1e-20 AS DOUBLE)", "(-1e0)", special])
            case "text":
                return f"'{draw.choice(['a', 'b', *WORDS])}'"
            case "bool":
                return draw.choice(["true", "true", "false"])
            case "date":
                return f"DATE '{draw.choice(self.days())}'"
            case "ts":
                return f"TIMESTAMP '{draw.choice(self.instants()):%F %T}'"
            case "tstz":
                return f"TIMESTAMPTZ '{draw.choice(self.instants()):%F %T}{draw.choice(['+00', '+00', ''])}'"
            case "timetext":
                clock = f"{draw.choice(self.instants()):%F %H:%M}"
                return f"'{draw.choice([clock, clock[:10], clock[:10], f'{clock}:00', '9999-12-31'])}'"
            case "interval":
                units = ["1 day", "1 month", "36 hours", "30 minutes", "1 hour", "-1 day", "1 year", "1 day 2 hours"]
                return draw.choice([f"INTERVAL '{draw.choice(units)}'", "INTERVAL 1 DAY", "INTERVAL 2 HOUR"])
            case "list":
                return draw.choice(["[1]", "[1, 2]", "[3, NULL, 1]"])
        raise ValueError(f"no literal is of the kind {kind}")
