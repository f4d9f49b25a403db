"""Parses GoogleSQL, refuses what sqlglot and DuckDB would let through, and translates the rest."""

import logging
import re
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.dialects.bigquery import BigQuery
from sqlglot.tokenizer_core import Token, TokenType

from .catalog import ROW, Table
from .columns import WIDER, Column, find, quote
from .errors import require, unmodelled

Node = Any  # The arguments of sqlglot's nodes are untyped.
TYPES = {
    "BIGINT": "INTEGER",
    "INT": "INTEGER",
    "DOUBLE": "FLOAT",
    "DECIMAL": "NUMERIC",
    "BIGDECIMAL": "BIGNUMERIC",
    "TEXT": "STRING",
    "BINARY": "BYTES",
    "VARBINARY": "BYTES",
    "BOOLEAN": "BOOLEAN",
    "DATE": "DATE",
    "TIMESTAMPTZ": "TIMESTAMP",
}
COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Between, exp.In)
logging.getLogger("sqlglot").setLevel(logging.ERROR)


def parse_one(tokens: list[Token], script: str) -> Node:
    def source(part: list[Token]) -> str:
        return script[part[0].start : part[-1].end + 1]

    def parsed(text: str) -> Node:
        return sqlglot.parse_one(text, "bigquery")

    first = tokens[0].text.upper()
    if first == "ASSERT":  # Unknown to sqlglot.
        labelled = len(tokens) > 3 and [t.token_type for t in tokens[-2:]] == [TokenType.ALIAS, TokenType.STRING]
        require(len(tokens) > 1, "Syntax error: ASSERT needs a condition")
        condition = parsed(source(tokens[1:-2] if labelled else tokens[1:]))
        return exp.Check(
            this=condition, expression=exp.Literal.string(tokens[-1].text if labelled else "Assertion failed")
        )
    if first == "ALTER":  # sqlglot reads only one ALTER COLUMN of a list.
        words = [token.token_type for token in tokens]
        cuts = [i for i in range(len(words)) if words[i : i + 2] == [TokenType.COMMA, TokenType.ALTER]]
        if cuts:
            head = source(tokens[: words.index(TokenType.ALTER, 1)])
            node = parsed(source(tokens[: cuts[0]]))
            for start, end in zip(cuts, [*cuts[1:], len(tokens)], strict=True):
                node.append("actions", parsed(f"{head} {source(tokens[start + 1 : end])}").args["actions"][0])
            return node
    return parsed(source(tokens))


def parse(script: str) -> list[Node]:
    tokens = sqlglot.tokenize(script, "bigquery")
    for token in tokens:
        raw = script[token.start : token.end + 1]
        require(raw not in ("::", "=="), f'Syntax error: Unexpected "{raw}"')
        if token.token_type == TokenType.STRING and raw[:3] not in ("'''", '"""'):
            require("\n" not in raw, "Syntax error: Unclosed string literal")
            # Quotes are escaped with a backslash, not by doubling.
            doubled = raw[0] in re.sub(r"\\.", "", raw[1:-1]) or script[token.end + 1 : token.end + 2] == raw[0]
            require(not doubled, "Syntax error: concatenated string literals must be separated by whitespace")
    groups = groupby(tokens, lambda token: token.token_type == TokenType.SEMICOLON)
    statements = [parse_one(list(group), script) for is_end, group in groups if not is_end]
    require(statements, "Syntax error: Unexpected end of script")
    for statement in statements:
        for name in statement.find_all(exp.Identifier):
            after_dot = name.arg_key == "this" and (name.parent.args.get("table") or name.parent.args.get("db"))
            bare = not (name.quoted or after_dot or isinstance(name.parent, exp.Dot))
            reserved = name.name.lower() in BigQuery.Generator.RESERVED_KEYWORDS
            require(not (bare and reserved), f"Syntax error: Unexpected keyword {name.name.upper()}")
        if function := statement.find(exp.Anonymous):
            raise unmodelled(f"the function {function.name}")
    return statements


def column_of(name: str, kind: Node) -> Column:
    """The column for a type written in SQL."""
    if kind.this.name == "ARRAY":
        element = column_of(name, kind.expressions[0])
        require(not element.repeated, "Arrays of arrays are not supported")
        return replace(element, mode="REPEATED")
    if kind.this.name == "STRUCT":
        return Column(name, "RECORD", fields=tuple(map(defined, kind.expressions)))
    if kind.this.name not in TYPES:
        raise unmodelled(f"the type {kind.sql('bigquery')}")
    digits = [int(parameter.name) for parameter in kind.expressions]
    return Column(name, TYPES[kind.this.name], digits=(digits[0], sum(digits[1:])) if digits else None)


def defined(definition: Node) -> Column:
    if not isinstance(definition, exp.ColumnDef):
        return column_of("_0", definition)
    column = column_of(definition.name, definition.args["kind"])
    constraints: list[Node] = definition.args.get("constraints") or []
    if any(not isinstance(constraint.kind, exp.NotNullColumnConstraint) for constraint in constraints):
        raise unmodelled(f"the options of column {column.name}")
    require(not (constraints and column.repeated), "NOT NULL cannot be applied to an ARRAY")
    return replace(column, mode="REQUIRED") if constraints else column


def cast(sql: str, column: Column) -> Node:
    return exp.Var(this=f"bignumeric({sql})" if column.shape == "BIGNUMERIC" else f"CAST({sql} AS {column.storage})")


def coerce(node: Node, column: Column) -> Node:
    """Gives a literal the type that its place asks for, where GoogleSQL does."""
    value = node.unalias()
    if isinstance(value, exp.Null) or (isinstance(value, exp.Array) and not value.expressions and column.repeated):
        return exp.Var(this=f"CAST({value.sql('duckdb')} AS {column.storage})")
    if value.is_string and column.shape in ("DATE", "TIMESTAMP"):
        return cast(value.sql("duckdb"), column)
    if value.is_number and column.shape in ("NUMERIC", "BIGNUMERIC"):
        return cast(quote(value.sql(), "'"), column)
    return node


def check_comparisons(statement: Node, tables: dict[str, Table]) -> None:
    """DuckDB compares a DATE with a TIMESTAMP, or text with a number. Only plain operands are checked."""
    aliases = {alias.alias.lower() for alias in statement.find_all(exp.Alias)}
    aliases |= {name.name.lower() for alias in statement.find_all(exp.TableAlias) for name in alias.columns}

    def type_of(node: Node) -> Column | None:
        if isinstance(node, exp.Column) and len(node.parts) < 3 and node.name.lower() not in aliases:
            owners = [tables[node.table.lower()]] if node.table.lower() in tables else list(tables.values())
            found = {c.shape: c for table in owners if (c := find(table.schema, node.name))}
            return found.popitem()[1] if len(found) == 1 else None
        if isinstance(node, exp.Cast):
            return column_of("", node.to)
        if isinstance(node, exp.Literal):
            return Column("", "STRING" if node.is_string else "INTEGER")
        kind = {exp.UnixToTime: "TIMESTAMP", exp.DateFromUnixDate: "DATE"}.get(type(node))
        return Column("", kind) if kind else None

    for comparison in list(statement.find_all(*COMPARISONS)):
        if isinstance(comparison.parent, exp.Update) and comparison.arg_key == "expressions":
            continue
        operands = [(node, kind) for node in comparison.iter_expressions() if (kind := type_of(node))]
        shapes = {kind.shape for _, kind in operands}
        if shapes & {"DATE", "TIMESTAMP"}:
            shapes = {kind.shape for node, kind in operands if not node.is_string}
        comparable = (len(shapes) < 2 or shapes <= {*WIDER, "FLOAT"}) and not any("ARRAY" in s for s in shapes)
        require(comparable, f"No matching signature for {comparison.sql('bigquery')[:200]}: {sorted(shapes)}")
        for node, kind in operands:
            if "BIGNUMERIC" in shapes and kind.shape != "BIGNUMERIC":
                node.replace(exp.Anonymous(this="bignumeric", expressions=[node.copy()]))


def rewrite(node: Node) -> Node:
    """Mends the translations in which sqlglot changes a type."""
    if isinstance(node, exp.Cast):
        column = column_of("", node.to)
        require(not column.digits, "Parameterized types are not allowed in CAST expressions")
        if isinstance(node.this, exp.Null):
            return coerce(node.this, column)
        if column.shape in ("NUMERIC", "BIGNUMERIC", "FLOAT", "STRING", "INTEGER"):
            value = node.this.sql("duckdb")
            value = value if isinstance(node.this, exp.Literal) else f"plain({value})"
            return exp.Var(this="TRY_" * isinstance(node, exp.TryCast) + cast(value, column).name)
    if isinstance(node, exp.DateFromUnixDate):
        return exp.Var(this=f"(DATE '1970-01-01' + CAST({node.this.sql('duckdb')} AS INTEGER))")
    if isinstance(node, exp.UnixToTime):
        return exp.Var(this=f"CAST({node.sql('duckdb')} AS TIMESTAMPTZ)")
    if isinstance(node, exp.Literal) and node.is_number and re.search(r"[.eE]", node.name):
        return exp.Var(this=f"CAST('{node.name}' AS DOUBLE)")
    return node


def translate(node: Node, resolve: Callable[[Node], Table]) -> str:
    root: Node = exp.Paren(this=node.copy())
    local = {cte.alias.lower() for cte in root.find_all(exp.CTE)}
    for child in reversed(list(root.dfs())):
        if isinstance(child, exp.Table) and (child.db or child.name.lower() not in local):
            rows = exp.Var(this=f"SELECT * EXCLUDE ({ROW}) FROM {resolve(child).stored}")
            alias = exp.TableAlias(this=exp.to_identifier(child.alias_or_name))
            child.replace(exp.Subquery(this=rows, alias=alias, joins=child.args.get("joins")))
        elif (new := rewrite(child)) is not child:
            child.replace(new)
    return str(root.this.sql("duckdb", identify=True, comments=False, unsupported_level=sqlglot.ErrorLevel.RAISE))
