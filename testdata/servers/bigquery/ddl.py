"""CREATE, ALTER and DROP."""

from collections.abc import Callable
from dataclasses import replace

from sqlglot import exp

from .catalog import Catalog, Table
from .columns import WIDER, Column, evolve, find
from .dialect import Node, column_of, defined
from .errors import ApiError, Json, require, unmodelled


def options_of(statement: Node) -> Json:
    options: Json = {}
    for option in statement.args["properties"].expressions if statement.args.get("properties") else []:
        if isinstance(option, exp.PartitionedByProperty):
            column: Node = option.find(exp.Column, exp.Identifier)
            options["timePartitioning"] = {"type": option.this.text("unit").upper() or "DAY", "field": column.name}
        elif isinstance(option, exp.ClusterProperty):
            options["clustering"] = {"fields": [column.name for column in option.expressions]}
        elif isinstance(option, exp.LocationProperty):
            options["location"] = option.name
        elif option.name.lower() in ("description", "location"):
            options[option.name.lower()] = option.text("value")
        else:
            raise unmodelled(f"the option {option.sql('bigquery')}")
    return options


def widens(old: Column, new: Column) -> bool:
    if old.repeated != new.repeated or [f.name for f in old.fields] != [f.name for f in new.fields]:
        return False
    if new.digits:
        precision, scale = old.digits or {"INTEGER": (19, 0), "NUMERIC": (38, 9)}.get(old.type, (76, 38))
        if new.digits[1] < scale or new.digits[0] - new.digits[1] < precision - scale:
            return False
    # BIGNUMERIC coerces to FLOAT64 in an expression, but a column of it is not listed as alterable.
    allowed = new.type == old.type or (old.type != "BIGNUMERIC" and new.type in WIDER.get(old.type, ()))
    return allowed and all(map(widens, old.fields, new.fields))


def altered(table: Table, action: Node) -> Table:
    old = find(table.schema, action.name)
    if isinstance(action, exp.ColumnDef):
        require(not old or action.args.get("exists"), f"Column already exists: {action.name}")
        return table if old else replace(table, schema=evolve(table.schema, (*table.schema, defined(action))))
    if not isinstance(action, exp.AlterColumn) or not (action.args.get("dtype") or action.args.get("allow_null")):
        raise unmodelled(f"ALTER TABLE with {action.sql('bigquery')}")
    if old is None:
        raise ApiError(f"Column not found: {action.name}")
    if action.args.get("dtype"):
        new = replace(column_of(old.name, action.args["dtype"]), description=old.description)
        require(widens(old, new), f"The existing column type ({old.shape}) is not assignable to {new.shape}")
        clustered = [name.lower() for name in table.options.get("clustering", {}).get("fields", [])]
        require(old.name.lower() not in clustered, f"Cannot change the type of the clustering column {old.name}")
        new = replace(new, mode=old.mode)
    else:
        require(old.mode == "REQUIRED", f"Column {old.name} does not have a NOT NULL constraint")
        new = replace(old, mode="NULLABLE")
    return replace(table, schema=tuple(new if column is old else column for column in table.schema))


def execute(catalog: Catalog, statement: Node, name: Callable[[Node], tuple[str, str]], location: str) -> None:
    node, lenient = statement.find(exp.Table), statement.args.get("exists")
    match statement.key, statement.args["kind"]:
        case "create", "SCHEMA":
            dataset = node.parts[-1].name
            if not (lenient and dataset in catalog.datasets):
                resource = {"datasetReference": {"datasetId": dataset}, "location": location or "US"}
                catalog.create_dataset(resource | options_of(statement))
        case "create", "TABLE" if not statement.expression and not statement.args.get("replace"):
            options = options_of(statement)
            catalog.dataset(name(node)[0], location)
            if not (lenient and name(node) in catalog.tables):
                catalog.create(*name(node), tuple(map(defined, statement.this.expressions)), options)
        case "alter" | "drop", "TABLE" if lenient and name(node) not in catalog.tables:
            catalog.dataset(name(node)[0], location)
        case "drop", "TABLE":
            catalog.drop(catalog.table(*name(node), location))
        case "alter", "TABLE":
            old = new = catalog.table(*name(node), location)
            for action in statement.args["actions"]:
                new = altered(new, action)
            catalog.alter(old, new)
        case _:
            raise unmodelled(f"the statement {statement.sql('bigquery')[:80]}")
