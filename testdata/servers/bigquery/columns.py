"""Schemas: their rules, how they may change, and how their values are kept in DuckDB."""

import base64
import json
import re
import unicodedata
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from .errors import Json, require, unmodelled

ALIASES = {"INT64": "INTEGER", "FLOAT64": "FLOAT", "BOOL": "BOOLEAN", "STRUCT": "RECORD"}
STORAGE = {
    "INTEGER": "BIGINT",
    "FLOAT": "DOUBLE",
    "NUMERIC": "DECIMAL(38, 9)",
    # DuckDB's decimals end at 38 digits. The text keeps the value exact, and the double sorts it.
    "BIGNUMERIC": 'STRUCT("$rank" DOUBLE, "$digits" VARCHAR)',
    "STRING": "VARCHAR",
    "BYTES": "BLOB",
    "BOOLEAN": "BOOLEAN",
    "DATE": "DATE",
    "TIMESTAMP": "TIMESTAMPTZ",
}
MACROS = rf"""
CREATE MACRO plain(x {STORAGE["BIGNUMERIC"]}) AS x['$digits'], (x) AS x;
CREATE MACRO bignumeric(x) AS CASE WHEN x IS NOT NULL THEN {{'$rank': plain(x)::DOUBLE,
    '$digits': regexp_replace(regexp_replace(plain(x)::VARCHAR, '^(-?)\.', '\10.'), '\.0*$|(\.\d*[1-9])0+$', '\1')}} END
"""
WIDER = {"INTEGER": ("NUMERIC", "BIGNUMERIC", "FLOAT"), "NUMERIC": ("BIGNUMERIC", "FLOAT"), "BIGNUMERIC": ("FLOAT",)}
RESERVED = r"_(TABLE_|FILE_|PARTITION|ROW_TIMESTAMP|_ROOT__|COLIDENTIFIER|CHANGE_(SEQUENCE_NUMBER|TYPE|TIMESTAMP))"
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def quote(name: str, mark: str = '"') -> str:
    return mark + name.replace(mark, mark * 2) + mark


def is_flexible(name: str, extra: str) -> bool:
    return all(c in extra or re.match(r"[LMN]|P[cd]|Zs", unicodedata.category(c)) for c in name)


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    mode: str = "NULLABLE"
    fields: tuple["Column", ...] = ()
    digits: tuple[int, int] | None = None
    description: str | None = None

    @staticmethod
    def of(field: Json) -> "Column":
        kind, mode = field["type"].upper(), field.get("mode", "NULLABLE").upper()
        require("precision" in field or "scale" not in field, "A scale needs a precision")
        digits = (int(field["precision"]), int(field.get("scale", 0))) if "precision" in field else None
        return Column(field["name"], ALIASES.get(kind, kind), mode, schema_of(field), digits, field.get("description"))

    def json(self) -> Json:
        field: Json = {"name": self.name, "type": self.type, "mode": self.mode}
        field |= zip(("precision", "scale"), map(str, self.digits or ()), strict=False)
        optional = {"fields": [inner.json() for inner in self.fields], "description": self.description}
        return field | {name: value for name, value in optional.items() if value}

    @property
    def repeated(self) -> bool:
        return self.mode == "REPEATED"

    @property
    def element(self) -> "Column":
        return replace(self, mode="REQUIRED")

    @property
    def storage(self) -> str:
        inner = ", ".join(f"{quote(field.name)} {field.storage}" for field in self.fields)
        return STORAGE.get(self.type, f"STRUCT({inner})") + "[]" * self.repeated

    @property
    def shape(self) -> str:
        """The type as SQL compares it: names within a struct do not count."""
        shape = f"STRUCT<{', '.join(field.shape for field in self.fields)}>" if self.fields else self.type
        return f"ARRAY<{shape}>" if self.repeated else shape


Schema = tuple[Column, ...]


def schema_of(resource: Json) -> Schema:
    return tuple(map(Column.of, resource.get("fields", [])))


def find(schema: Schema, name: str) -> Column | None:
    return next((column for column in schema if column.name.lower() == name.lower()), None)


def validate(schema: Schema, depth: int = 0) -> None:
    require(0 < len(schema) <= 10_000 and depth <= 15, "A schema or record has no fields, too many, or is too deep")
    for column in schema:
        name = column.name
        valid = 0 < len(name) <= 300 and is_flexible(name, "&%=+:'<>#|\t") and not re.match(RESERVED, name.upper())
        require(valid, f'Invalid field name "{name}"')
        require(find(schema, name) is column, f"Field {name} already exists in schema")
        require(column.mode in ("NULLABLE", "REQUIRED", "REPEATED"), f"Invalid mode for field {name}")
        require(len(column.description or "") <= 1024, f"The description of field {name} is too long")
        if column.type == "RECORD":
            validate(column.fields, depth + 1)
        elif column.type not in STORAGE or column.fields:
            raise unmodelled(f"the type {column.type} of field {name}")
        if column.digits:
            precision, scale = column.digits
            whole, fraction = {"NUMERIC": (29, 9), "BIGNUMERIC": (38, 38)}.get(column.type, (0, -1))
            require(0 <= scale <= fraction and max(1, scale) <= precision <= scale + whole, f"Bad precision for {name}")


def evolve(old: Schema, new: Schema, add: bool = True, relax: bool = True, patch: bool = False) -> Schema:
    """The schema after a patch or a load. A load may leave columns out, and be stricter than the table."""

    def must(condition: object, message: str) -> None:
        require(condition, f"Provided Schema does not match Table. {message}")

    merged = []
    for was in old:
        now = find(new, was.name)
        if now is None:
            must(not patch and (relax or was.mode != "REQUIRED"), f"Field {was.name} is missing in new schema")
            now = was if was.repeated else replace(was, mode="NULLABLE")
        must(now.type == was.type, f"Field {was.name} has changed type from {was.type} to {now.type}")
        must(now.digits == was.digits or not (patch or now.digits), f"Field {was.name} has changed its precision")
        mode = was.mode if not patch and (was.mode, now.mode) == ("NULLABLE", "REQUIRED") else now.mode
        relaxed = relax and (was.mode, mode) == ("REQUIRED", "NULLABLE")
        must(mode == was.mode or relaxed, f"Field {was.name} has changed mode from {was.mode} to {mode}")
        fields = evolve(was.fields, now.fields, add, relax, patch)
        merged.append(replace(was, mode=mode, fields=fields, description=(now if patch else was).description))
    for now in new:
        if not find(old, now.name):
            must(add, f"Cannot add fields (field: {now.name})")
            must(now.mode != "REQUIRED", f"Cannot add required fields to an existing schema (field: {now.name})")
            merged.append(now)
    return tuple(merged)


def guard(sql: str, broken: str, message: str) -> str:
    return f"CASE WHEN {broken} THEN error({quote(message, chr(39))}) ELSE {sql} END"


def convert(sql: str, have: Column | None, want: Column, by_name: bool = True, depth: int = 0) -> str:
    """SQL that stores a value in a column. Loads match a record's fields by name, and statements by position."""
    if have is None:
        sql = f"{'[]' if want.repeated else 'NULL'}::{want.storage}"
    elif want.repeated:
        item = convert(f"x{depth}", have.element, want.element, by_name, depth + 1)
        sql = f"coalesce(list_transform({sql}, lambda x{depth}: {item}), [])"
    elif want.fields:
        parts = []
        for index, field in enumerate(want.fields):
            source = find(have.fields, field.name) if by_name else have.fields[index]
            value = f"({sql}).{quote(source.name)}" if source else ""
            parts.append(f"{quote(field.name)} := {convert(value, source, field, by_name, depth)}")
        sql = f"CASE WHEN {sql} IS NOT NULL THEN struct_pack({', '.join(parts)}) END"
    else:
        sql = f"plain({sql})" if have.type == "BIGNUMERIC" else sql
        if want.digits and want.digits[0] <= 38:
            sql = f"{sql}::DECIMAL{want.digits}"
        sql = f"bignumeric({sql})" if want.type == "BIGNUMERIC" else f"{sql}::{want.storage}"
        if want.type in ("DATE", "TIMESTAMP"):
            outside = f"{sql} NOT BETWEEN '0001-01-01' AND '9999-12-31 23:59:59.999999'"
            sql = guard(sql, outside, f"Field {want.name} is outside the years 1 to 9999")
    if want.mode == "REQUIRED":
        sql = guard(sql, f"({sql}) IS NULL", f"Required field or array element {want.name} cannot be null")
    return f"({sql})"


def described(name: str, kind: Any) -> Column:
    """The column for one of DuckDB's types."""
    if kind.id == "list":
        element = described(name, kind.children[0][1])
        require(not element.repeated, "Cannot construct an array of arrays")
        return replace(element, mode="REPEATED")
    if kind.id == "struct":
        fields = tuple(described(*child) for child in kind.children)
        return Column(name, "BIGNUMERIC") if fields[0].name == "$rank" else Column(name, "RECORD", fields=fields)
    others = {"decimal": "NUMERIC", "float": "FLOAT", "timestamp": "TIMESTAMP", "timestamp with time zone": "TIMESTAMP"}
    types = {storage.lower(): ours for ours, storage in STORAGE.items()} | others
    if kind.id not in types and not re.fullmatch(r'\w+int|u?integer|"?null"?', kind.id):
        raise unmodelled(f"values of type {kind}")
    return Column(name, types.get(kind.id, "INTEGER"))


def text(value: Any, column: Column) -> str:
    """A value as the `sql` command prints it."""
    if value is None:
        return "NULL"
    if column.repeated:
        return f"[{', '.join(text(item, column.element) for item in value)}]"
    match column.type:
        case "RECORD":
            return f"{{{', '.join(f'{field.name}: {text(value[field.name], field)}' for field in column.fields)}}}"
        case "BIGNUMERIC":
            return str(value["$digits"])
        case "NUMERIC":
            return re.sub(r"\.0*$|(\.\d*[1-9])0+$", r"\1", f"{value:f}")
        case "BYTES":
            return base64.b64encode(value).decode()
        case "BOOLEAN" | "FLOAT":
            return json.dumps(value)
    return str(value.replace(tzinfo=None) if column.type == "TIMESTAMP" else value)


def cell(value: Any, column: Column, micros: bool) -> Json:
    """A value as getQueryResults sends it."""
    if column.repeated:
        return {"v": [cell(item, column.element, micros) for item in value or []]}
    if value is None:
        return {"v": None}
    if column.fields:
        return {"v": {"f": [cell(value[field.name], field, micros) for field in column.fields]}}
    if column.type == "TIMESTAMP":
        count = (value.replace(tzinfo=UTC) - EPOCH) // timedelta(microseconds=1)
        return {"v": str(count) if micros else f"{Decimal(count).scaleb(-6).normalize():E}".replace("+", "")}
    return {"v": text(value, column)}
