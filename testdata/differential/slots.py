"""The argument types and edge values that each slot of a call stands for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Domain:
    """Values of one type, as SQL literals. NULL is always among them."""

    type: str
    literals: tuple[str, ...]

    @staticmethod
    def of(type: str, literals: str) -> "Domain":
        return Domain(type, (*(literal.strip() for literal in literals.split(" | ")), "NULL"))

    @property
    def is_stored(self) -> bool:
        """Columns of the other types are stored as text, and cast by the query."""
        return not any(word in self.type.replace("TIMESTAMPTZ", "") for word in ("TIME", "INTERVAL", "JSON", "HUGE"))

    def typed(self, place: int) -> str:
        return f"CAST({self.literals[place]} AS {self.type})"

    def literal(self, place: int) -> str:
        """Plain text and integers stay bare, as users write them: DuckDB types such literals by their use."""
        text = self.literals[place]
        # Bare, the least int would be a bigint.
        if text not in ("NULL", str(-(2**31))) and self.type in ("VARCHAR", "INTEGER", "BOOLEAN"):
            return f"({text})" if text.startswith("-") else text
        return self.typed(place)


def integers(type: str, bits: int, more: str = "") -> Domain:
    return Domain.of(type, f"0 | 1 | -1 | 2 | 7 | -12 | 100 | {2 ** (bits - 1) - 1} | {-(2 ** (bits - 1))}{more}")


TINYINT = integers("TINYINT", 8)
SMALLINT = integers("SMALLINT", 16)
INTEGER = integers("INTEGER", 32, " | 1250")
BIGINT = integers("BIGINT", 64, " | 9007199254740993 | 1700000000")
MONEY = Domain.of("DECIMAL(10,2)", "0 | 1 | -1 | 0.5 | 2.5 | -2.5 | 10.00 | 0.05 | -123.45 | 99999999.99")
WIDE = Domain.of("DECIMAL(38,10)", f"0 | 1.5 | -0.0000000001 | 1234.5678901235 | -7 | '{'9' * 28}.{'9' * 10}'")
SPECIAL = "0 | '-0.0' | 1 | -1 | 0.5 | 2.5 | -1.5 | 0.1 | 1234.5678 | 'nan' | 'inf' | '-inf'"
FLOAT = Domain.of("FLOAT", f"{SPECIAL} | 3e38")
DOUBLE = Domain.of("DOUBLE", f"{SPECIAL} | 1e-20 | 1e18 | 1.7e308")
BOOLEAN = Domain.of("BOOLEAN", "true | false")
TEXT = Domain.of(
    "VARCHAR",
    "'' | ' ' | 'a' | 'l' | 'hello' | 'Hello World' | '  pad  ' | 'a,b,,c' | ',' | 'héllo ß' | '日本🙂' | '12' | "
    r"'it''s' | '%_\' | 'a text of more than twelve bytes'",
)
BLOB = Domain.of("BLOB", r"'' | 'abc' | '\x00\xFF' | '\xC3\xA9'")
DATE = Domain.of(
    "DATE",
    "'1970-01-01' | '1969-12-31' | '2024-02-29' | '2024-01-31' | '2024-03-10' | '2024-12-30' | '2021-01-03' | "
    "'2023-02-28' | '1950-06-15' | '2000-01-01' | '0001-01-01' | '9999-12-31'",
)
TIMESTAMP = Domain.of(
    "TIMESTAMP",
    "'1970-01-01 00:00:00' | '1969-12-31 23:59:59.999999' | '2024-02-29 23:59:59' | '2024-01-31 10:30:00.123456' | "
    "'2024-03-10 02:30:00' | '2024-11-03 01:30:00' | '2024-10-03 01:30:00' | '2021-01-03 12:00:00.5' | "
    "'1950-06-15 08:00:00' | '0001-01-01 00:00:00' | '9999-12-31 23:59:59'",
)
# Among them the clock changes of New York in 2024.
TIMESTAMPTZ = Domain.of(
    "TIMESTAMPTZ",
    "'1970-01-01 00:00:00+00' | '1969-12-31 23:59:59.999999+00' | '2024-02-29 23:59:59+00' | "
    "'2024-01-31 10:30:00.123456+00' | '2024-03-10 07:00:00+00' | '2024-03-09 07:30:00+00' | "
    "'2024-11-03 05:30:00+00' | '2024-11-03 06:30:00+00' | '2024-10-03 05:30:00+00' | '2025-01-01 02:00:00+00' | "
    "'1950-06-15 08:00:00+00' | '9999-12-30 12:00:00+00'",
)
TIME = Domain.of("TIME", "'00:00:00' | '10:30:00' | '12:00:00.5' | '23:59:59.999999'")
INTERVAL = Domain.of(
    "INTERVAL",
    "'0 seconds' | '1 day' | '-1 day' | '1 month' | '30 days' | '24 hours' | '36 hours' | '15 minutes' | "
    "'-90 minutes' | '1.5 seconds' | '1 year 2 months 3 days 04:05:06.789' | '1 month -1 day' | '74 years'",
)
INTEGERS = Domain.of("INTEGER[]", "[] | [1] | [1, 2, 3] | [3, 1, 2, 1] | [NULL] | [2, NULL, -7] | [2147483647, 1]")
DOUBLES = Domain.of("DOUBLE[]", "[] | [1.5] | [2.5, -1, 0.1] | [0, NULL] | ['nan', 'inf', '1', '-0.0']")
TEXTS = Domain.of("VARCHAR[]", "[] | [''] | ['a'] | ['b', 'a', 'b'] | ['a', NULL, 'héllo'] | ['a,b', 'it''s', 'NULL']")
NESTED = Domain.of("INTEGER[][]", "[] | [[]] | [[1, 2], [3]] | [[1], NULL, [NULL, 2]]")
STRUCT = Domain.of("STRUCT(a INTEGER, b VARCHAR)", "{'a': 1, 'b': 'x'} | {'a': 1, 'b': NULL} | {'a': NULL, 'b': ''}")
JSON = Domain.of(
    "VARCHAR",
    """'{}' | '[]' | 'null' | '1' | '"x"' | 'true' | '[1, 2.50, "a", null]' | '{"a": 1, "b": "x"}' | '{"a": null}' | """
    r"""'{"a": {"b": [1, {"c": 2}]}}' | '{"a": "é\n\"", "a b": 1e3}' | '[[1], {"a": 12345678901234567890}]' | '{a'""",
)
SMALL = Domain.of("INTEGER", "0 | 1 | 2 | 3 | 5 | 20 | -1 | -2 | -20")

SLOTS = {
    "tinyint": [TINYINT],
    "smallint": [SMALLINT],
    "int": [INTEGER],
    "bigint": [BIGINT],
    "small": [SMALL],
    "integer": [TINYINT, INTEGER, BIGINT],
    "decimal": [MONEY, WIDE],
    "float": [FLOAT],
    "double": [DOUBLE],
    "number": [TINYINT, INTEGER, BIGINT, MONEY, WIDE, FLOAT, DOUBLE],
    "boolean": [BOOLEAN],
    "text": [TEXT],
    "blob": [BLOB],
    "date": [DATE],
    "timestamp": [TIMESTAMP],
    "timestamptz": [TIMESTAMPTZ],
    "moment": [DATE, TIMESTAMP, TIMESTAMPTZ],
    "time": [TIME],
    "interval": [INTERVAL],
    "integers": [INTEGERS],
    "doubles": [DOUBLES],
    "texts": [TEXTS],
    "nested": [NESTED],
    "list": [INTEGERS, DOUBLES, TEXTS],
    "struct": [STRUCT],
    "json": [JSON],
    "any": [INTEGER, BIGINT, MONEY, DOUBLE, BOOLEAN, TEXT, DATE, TIMESTAMP, TIMESTAMPTZ, INTERVAL, INTEGERS],
}
