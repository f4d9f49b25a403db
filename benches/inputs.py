"""Seeded input files, a day to a file. Every row is a function of its number, so any part can be made alone."""

import random
import string
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import duckdb
from contest import Options
from peers import Type, share

DAY = 86_400_000_000
# An SQL expression over `id`, `at_time` and the random 64-bit numbers `a` to `d`, and its type, by column.
Shape = dict[str, tuple[str, Type]]


def day(number: int) -> str:
    return str(date(2015, 1, 1) + timedelta(number))


def pick(choices: list[str], bits: str) -> str:
    literals = ", ".join("'" + choice.replace("'", "''") + "'" for choice in choices)
    return f"[{literals}][1 + (({bits}) % {len(choices)})::INT]"


def prose(marks: list[str], words: int, parts: int) -> str:
    """Text of `parts` phrases out of 512, each of about `words` made-up words that are followed by one of `marks`."""
    draw = random.Random(0)
    lexicon = ["".join(draw.choices(string.ascii_lowercase, k=draw.randint(2, 9))) for _ in range(5000)]
    phrases = [
        "".join(word + draw.choice(marks) for word in draw.choices(lexicon, k=draw.randint(1, 2 * words)))
        for _ in range(512)
    ]
    return "concat(" + ", ".join(pick(phrases, f"d >> {9 * part}") for part in range(parts)) + ", id)"


SURNAMES = ["baptiste", "chen", "novak", "larsen", "mensah", "rivera"]
DONUTS: Shape = {
    "user_name": (f"{pick(SURNAMES, 'a >> 40')} || b % 50000", "text"),
    "num_donuts": ("1 + c % 240", "bigint"),
    "order_time": ("strftime(at_time, '%Y-%m-%dT%H:%M:%S.%f')", "timestamp"),
}
STAMP: Shape = {"order_id": ("id", "bigint"), "order_time": ("at_time", "timestamp")}
LINES: Shape = STAMP | {
    "customer_id": ("(b % 1000000) * ((b >> 32) % 100) // 100", "bigint"),
    "product_id": ("c % 5000", "bigint"),
    "quantity": ("1 + (c >> 20) % 12", "bigint"),
    "price": ("(99 + (c >> 36) % 20000)::INT * 0.01", "decimal(10,2)"),
    "status": (pick(["shipped"] * 3 + ["placed", "paid", "returned"], "a >> 40"), "text"),
    "country": (pick(["BR", "DE", "FR", "GB", "IN", "JP", "NG", "US"], "a >> 61"), "text"),
    "note": ("CASE WHEN (b >> 48) % 5 = 0 THEN 'gift, note ' || lower(hex(d | (1::UBIGINT << 63))) END", "text"),
}
VERSIONED: Shape = LINES | {"updated_at": ("at_time", "timestamp")}


def wide() -> Shape:
    kinds = [
        ("{} % 100000", "bigint"),
        ("({} % 1000000)::INT / 100", "double"),
        (pick(SURNAMES, "{}"), "text"),
        ("CASE WHEN {0} % 4 > 0 THEN {0} % 100 END", "bigint"),
        ("{} % 3 = 0", "boolean"),
        ("'k' || {} % 1000000", "text"),
    ]
    return STAMP | {f"c{n:03}": (kinds[n % 6][0].format(f"hash(xor(b, {n}))"), kinds[n % 6][1]) for n in range(198)}


def long_text() -> Shape:
    return STAMP | {"body": (prose([" "], words=50, parts=6), "text")}


def escaped() -> Shape:
    marks = [" ", " ", ", ", '"', ' "', "\n", "\t", "\\", "é ", " 🍩 "]
    return STAMP | {"body": (prose(marks, words=6, parts=4), "text")}


def nested() -> Shape:
    address = f"{{country: {LINES['country'][0]}, zip: 'z' || (b >> 20) % 100000}}"
    item = "{sku: 'sku-' || (c >> 9 * n) % 5000, quantity: (1 + (d >> 9 * n) % 12)::BIGINT}"
    return STAMP | {
        "customer": (
            f"{{id: (b % 1000000)::BIGINT, name: {pick(SURNAMES, 'a >> 40')}, address: {address}}}",
            {"id": "bigint", "name": "text", "address": {"country": "text", "zip": "text"}},
        ),
        "items": (
            f"[{item} FOR n IN [0, 1, 2, 3]::UBIGINT[]][:1 + (b >> 62)::INT]",
            [{"sku": "text", "quantity": "bigint"}],
        ),
        "tags": ("['gift', 'rush', 'bulk'][:(c >> 62)::INT]", ["text"]),
    }


def select(shape: Shape, ids: str, rows: int, seed: int) -> str:
    """The rows with these `ids`, at `rows` a day. Their times rise through each day, with jitter."""
    step = DAY // rows
    cells = ", ".join(
        f"({sql})::{kind} AS {name}" if kind in ("bigint", "decimal(10,2)") else f"{sql} AS {name}"
        for name, (sql, kind) in shape.items()
    )
    micros = f"id // {rows} * {DAY} + id % {rows} * {step} + (a % {step})::BIGINT"
    return f"""SELECT {cells} FROM (
        SELECT id, hash(id + ({seed}::BIGINT << 40)) AS a, hash(a) AS b, hash(b) AS c, hash(c) AS d,
            make_timestamp(epoch_us(DATE '{day(0)}') + {micros}) AS at_time FROM ({ids}) AS ids(id))"""


def write(db: duckdb.DuckDBPyConnection, query: str, path: Path) -> None:
    """The file appears whole or not at all, in the format that its name says."""
    unfinished, options = path.with_name(f".{path.name}"), ""
    if path.suffix == ".json":
        options = "(FORMAT json, ARRAY true)"
    elif path.suffix == ".jsonl":
        # Many programs escape all that is not ASCII, which DuckDB does not.
        line = r"(to_json(record)::TEXT).replace('é', '\u00e9').replace('🍩', '\ud83c\udf69')"
        query, options = f"SELECT {line} FROM ({query}) AS record", "(FORMAT csv, HEADER false, QUOTE '', ESCAPE '')"
    db.execute(f"SET enable_progress_bar = false; COPY ({query}) TO '{unfinished}' {options}")
    unfinished.rename(path)


@dataclass
class Days:
    """Files named `DAY.SUFFIX` in `folder`, which may have later days too."""

    folder: Path
    suffix: str
    count: int
    rows: int
    shape: Shape

    @classmethod
    def make(cls, options: Options, name: str, shape: Shape, suffix: str, count: int, rows: int) -> "Days":
        """Writes those that are missing."""
        rows = options.rows(rows)
        days = cls(options.work / "inputs" / f"{name}-{suffix}-{rows}-{options.seed}", suffix, count, rows, shape)
        days.folder.mkdir(parents=True, exist_ok=True)

        def worker(numbers: Iterator[int]) -> None:
            db = duckdb.connect(config={"threads": 1} if count > 1 else {})
            for number in numbers:
                write(db, days.query(number, options.seed), days.file(number))

        share([number for number in range(count) if not days.file(number).exists()], worker)
        return days

    def query(self, number: int, seed: int) -> str:
        return select(self.shape, f"FROM range({number * self.rows}, {(number + 1) * self.rows})", self.rows, seed)

    def file(self, number: int) -> Path:
        return self.folder / f"{day(number)}.{self.suffix}"

    @property
    def files(self) -> list[Path]:
        return [self.file(number) for number in range(self.count)]


def products(options: Options) -> Path:
    query = "SELECT id AS product_id, 'category ' || id % 40 AS category FROM range(5000) AS ids(id)"
    folder = options.cached("products", lambda folder: write(duckdb.connect(), query, folder / "products.parquet"))
    return folder / "products.parquet"
