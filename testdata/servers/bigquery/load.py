"""Load jobs: BigQuery's reading of Parquet, and the dispositions."""

from dataclasses import replace
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from .catalog import FORMATS, Catalog
from .columns import Column, Schema, convert, evolve, find, guard, quote, schema_of, validate
from .errors import Json, require, unmodelled

SIMPLE = {
    "BOOLEAN": ("bool",),
    # Nanoseconds are no TIMESTAMP to BigQuery, and Parquet has no durations: both arrive as bare integers.
    "INTEGER": ("int", "uint", "null", "duration", "timestamp[ns"),
    "FLOAT": ("float", "double"),
    "STRING": ("string", "large_string"),
    "BYTES": ("binary", "large_binary", "fixed_size_binary"),
    "DATE": ("date",),
    "TIMESTAMP": ("timestamp",),
}


def decimal_type(kind: Any, targets: list[str]) -> str:
    require(len(set(targets)) == len(targets), "decimalTargetTypes cannot contain duplicates")
    limits = {"NUMERIC": (29, 9), "BIGNUMERIC": (38, 38), "STRING": (99, 99)}
    require(set(targets) <= limits.keys(), "Invalid decimalTargetTypes")
    listed = [name for name in limits if name in (targets or ["NUMERIC"])]
    fits = (name for name in listed if kind.precision - kind.scale <= limits[name][0] and kind.scale <= limits[name][1])
    return next(fits, listed[-1])


def read(field: Any, sql: str, asked: Column | None, config: Json, depth: int = 0) -> tuple[Column, str]:
    """The column that BigQuery sees in a field of the file, and SQL for its values."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    column = Column(field.name, "RECORD", "NULLABLE" if field.nullable else "REQUIRED")
    options, item = config.get("parquetOptions", {}), f"e{depth}"
    if pa.types.is_struct(kind):
        inner = [
            read(f, f"({sql}).{quote(f.name)}", find(asked.fields if asked else (), f.name), config, depth)
            for f in kind
        ]
        packed = ", ".join(f"{quote(c.name)} := {value}" for c, value in inner)
        fields = tuple(c for c, _ in inner)
        return replace(column, fields=fields), f"CASE WHEN {sql} IS NOT NULL THEN struct_pack({packed}) END"
    if pa.types.is_nested(kind):
        if pa.types.is_map(kind):
            element = pa.field("key_value", pa.struct([kind.key_field, kind.item_field]))
            sql, group, bare = f"map_entries({sql})", "key_value", options.get("mapTargetType") == "ARRAY_OF_STRUCT"
        else:
            element, group, bare = kind.value_field, "list", options.get("enableListInference", False)
        entry, value = read(element, item, asked if bare else None, config, depth + 1)
        if group == "list" and not bare:
            entry, value = Column(group, "RECORD", fields=(entry,)), f"struct_pack({quote(entry.name)} := {value})"
        if entry.repeated:
            raise unmodelled(f"a list of lists, which no column can hold (field {field.name})")
        values = f"list_transform({sql}, lambda {item}: {value})"
        if bare:
            return replace(entry, name=field.name, mode="REPEATED"), values
        wrapped = replace(column, fields=(replace(entry, name=group, mode="REPEATED"),))
        return wrapped, f"CASE WHEN {sql} IS NOT NULL THEN struct_pack({group} := {values}) END"
    if pa.types.is_decimal(kind):
        declared = asked.type if asked and asked.type in ("NUMERIC", "BIGNUMERIC") else None
        target = declared or decimal_type(kind, config.get("decimalTargetTypes", []))
        if target != "STRING":
            whole, fraction = (29, 9) if target == "NUMERIC" else (38, 38)
            excess = rf"regexp_matches({sql}::VARCHAR, '^-?\d{{{whole + 1}}}|\.\d{{{fraction}}}0*[1-9]')"
            sql = guard(sql, excess, f"Invalid {target} value in field {field.name}; see decimalTargetTypes")
        return replace(column, type=target), f"bignumeric({sql})" if target == "BIGNUMERIC" else f"({sql})"
    for name, prefixes in SIMPLE.items():
        if str(kind).startswith(prefixes):
            if name == "INTEGER" and pa.types.is_temporal(kind):
                raise unmodelled(f"{kind}, which BigQuery would load as INTEGER (field {field.name})")
            return replace(column, type=name), sql
    raise unmodelled(f"the Parquet type {kind} (field {field.name})")


def check_provided(provided: Schema, found: Schema, config: Json, top: bool = True) -> None:
    for have in found:
        problem = f"Provided schema is not compatible with the file. Field '{have.name}'"
        if want := find(provided, have.name):
            same = (want.type, want.repeated) == (have.type, have.repeated)
            require(same, f"{problem} is specified as {want.shape}, but is {have.shape} in the file")
            loosened = top and (want.mode, have.mode) == ("NULLABLE", "REQUIRED")
            require(not loosened, f"{problem} is specified as NULLABLE, but is REQUIRED in the file")
            check_provided(want.fields, have.fields, config, top=False)
        else:
            require(config.get("ignoreUnknownValues"), f"{problem} is only in the file")


def load(catalog: Catalog, config: Json, data: bytes, location: str) -> Json:
    if config.get("sourceFormat") != "PARQUET" or config.get("columnNameCharacterMap") == "V1":
        raise unmodelled("formats other than PARQUET, or the renaming of columns")
    rows = pq.ParquetFile(pa.BufferReader(data), coerce_int96_timestamp_unit="us").read(use_threads=False)
    provided = schema_of(config.get("schema", {}))
    fields = [read(f, quote(f.name), find(provided, f.name), config) for f in rows.schema]
    found = tuple(column for column, _ in fields)
    validate(found)
    if provided:
        validate(provided)
        check_provided(provided, found, config)
    for index, field in enumerate(rows.schema):
        if pa.types.is_decimal256(field.type):  # Too wide for DuckDB.
            digits = [None if value is None else f"{value:f}" for value in rows[index].to_pylist()]
            rows = rows.set_column(index, field.name, pa.array(digits, pa.string()))

    schema, dataset = provided or found, config["destinationTable"]["datasetId"]
    name, decorated, partition = config["destinationTable"]["tableId"].partition("$")
    disposition, updates = config.get("writeDisposition", "WRITE_APPEND"), config.get("schemaUpdateOptions", [])
    replaces = disposition == "WRITE_TRUNCATE" and not decorated
    require(not updates or not (replaces or disposition == "WRITE_EMPTY"), f"No schemaUpdateOptions with {disposition}")
    layout: Json = {key: config[key] for key in ("timePartitioning", "clustering") if key in config}
    catalog.dataset(dataset, location)
    if (dataset, name) not in catalog.tables and config.get("createDisposition") != "CREATE_NEVER":
        catalog.create(dataset, name, schema, layout)
    table = catalog.table(dataset, name)
    require(
        all(table.options.get(key) == layout[key] for key in layout), "Incompatible table partitioning specification"
    )
    scope = "true"
    if decorated:
        require("timePartitioning" in table.options, f"Cannot use a partition decorator: {table} is not partitioned")
        pattern = FORMATS[table.options["timePartitioning"]["type"]]
        valid = partition in ("__NULL__", "__UNPARTITIONED__")
        require(valid or datetime.strptime(partition, pattern).strftime(pattern) == partition, "Invalid partition ID")
        scope = f"{table.partition} = '{partition}'"
    if disposition == "WRITE_EMPTY":
        empty = not catalog.value(f"SELECT count(*) FROM {table.stored} WHERE {scope}")
        require(empty, f"Already Exists: Table {table}", "duplicate")
    if replaces:
        catalog.drop(table)
        table = catalog.create(dataset, name, schema, table.options)
    else:
        merged = evolve(table.schema, schema, "ALLOW_FIELD_ADDITION" in updates, "ALLOW_FIELD_RELAXATION" in updates)
        table = catalog.alter(table, replace(table, schema=merged))

    taken = found if not provided else tuple(column for column in found if find(provided, column.name))
    source = ", ".join(f"{sql} AS {quote(column.name)}" for column, sql in fields)
    values = ", ".join(convert(quote(c.name), find(taken, c.name), c) for c in table.schema)
    catalog.db.register("upload", rows)
    removed = scope if disposition.startswith("WRITE_TRUNCATE") else "false"
    catalog.write(table, removed, [f"SELECT {values} FROM (SELECT {source} FROM upload)"], partition)
    return {"inputFiles": "1", "inputFileBytes": str(len(data)), "outputRows": str(len(rows)), "badRecords": "0"}
