"""Query jobs. Each DML statement becomes SELECTs of the rows to take out and put in, so that all are checked alike."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from sqlglot import exp

from . import ddl
from .account import PROJECT
from .catalog import ROW, Catalog, Table
from .columns import WIDER, Column, Schema, convert, described, find, quote
from .dialect import Node, check_comparisons, coerce, translate
from .errors import ApiError, Json, require, unmodelled

SEVERAL = "UPDATE/MERGE must match at most one source row for each target row"


class Rollback(Exception):
    """Ends a transaction without an error."""


@dataclass
class Result:
    schema: Schema = ()
    rows: list[Any] = field(default_factory=list)
    statistics: Json = field(default_factory=dict)


class Script:
    def __init__(self, catalog: Catalog, location: str = "", dataset: str = "") -> None:
        self.catalog, self.location, self.dataset = catalog, location, dataset
        self.result = Result()
        self.staged: list[str] = []

    def name(self, node: Node) -> tuple[str, str]:
        require(node.catalog in ("", PROJECT), f"Not found: Project {node.catalog}", "notFound")
        require(node.db or self.dataset, f'Table "{node.name}" must be qualified with a dataset')
        return node.db or self.dataset, node.name

    def table(self, node: Node) -> Table:
        return self.catalog.table(*self.name(node), self.location)

    def sql(self, node: Node) -> str:
        return translate(node, self.table)

    def run(self, statements: list[Node]) -> Result:
        rest = iter(statements)
        for statement in rest:
            with suppress(Rollback), self.catalog.transaction():
                if isinstance(statement, exp.Transaction):
                    self.transact(rest)
                else:
                    self.execute(statement)
        if len(statements) > 1:  # Row counts belong to a script's child jobs.
            self.result.statistics = {"statementType": "SCRIPT"}
        return self.result

    def transact(self, statements: Iterator[Node]) -> None:
        for statement in statements:
            if isinstance(statement, exp.Commit):
                return
            if isinstance(statement, exp.Rollback):
                break
            allowed = not isinstance(statement, exp.Create | exp.Alter | exp.Drop | exp.Transaction)
            require(allowed, f"{statement.key.upper()} is not supported in a transaction")
            self.execute(statement)
        raise Rollback

    def execute(self, statement: Node) -> None:
        self.result = Result(statistics={"statementType": statement.key.upper()})
        if isinstance(statement, exp.Create | exp.Alter | exp.Drop):
            self.result.statistics["statementType"] += f"_{statement.args['kind']}"
            return ddl.execute(self.catalog, statement, self.name, self.location)
        named = [node for node in statement.find_all(exp.Table) if node.db or self.dataset]
        tables = {node.alias_or_name.lower(): self.catalog.tables.get(self.name(node)) for node in named}
        check_comparisons(statement, {alias: table for alias, table in tables.items() if table})
        match statement:
            case exp.Check():
                passed = self.catalog.value(f"SELECT {self.sql(statement.this)}")
                require(passed is True, statement.expression.name)
            case exp.Query():
                self.select(statement)
            case exp.Insert():
                self.insert(statement)
            case exp.Update() | exp.Delete():
                self.update(statement)
            case exp.Merge():
                self.merge(statement)
            case exp.Commit() | exp.Rollback():
                raise ApiError("There is no active transaction")
            case _:
                raise unmodelled(f"the statement {statement.sql('bigquery')[:80]}")
        while self.staged:
            self.catalog.db.execute(f"DROP TABLE {self.staged.pop()}")

    def select(self, query: Node) -> None:
        rows = self.catalog.db.sql(self.sql(query))
        names = [name if "(" not in name else f"f{index}_" for index, name in enumerate(rows.columns)]
        self.result.schema = tuple(map(described, names, rows.types))
        self.result.rows = list(zip(*(column.to_pylist() for column in rows.to_arrow_table().columns), strict=True))

    def stage(self, query: str) -> str:
        """Runs a query now, so that every part of a statement sees the table as it was."""
        self.staged.append(name := f"staged{len(self.staged)}")
        self.catalog.db.execute(f"CREATE TABLE {name} AS {query}")
        return name

    def assign(self, table: Table, columns: list[Column], query: str) -> str:
        """Checks a query's types against the columns that it fills, and returns one for whole rows."""
        staged = self.stage(query)
        types = self.catalog.db.table(staged).types
        require(len(types) == len(columns), f"Inserted row has {len(types)} columns, expected {len(columns)}")
        values = {}
        for index, (want, kind) in enumerate(zip(columns, types, strict=True)):
            have = described("", kind)
            fits = have.shape == want.shape or want.shape in WIDER.get(have.shape, ())
            require(fits, f"Value of type {have.shape} cannot be assigned to {want.name}, which has type {want.shape}")
            values[want.name] = convert(f"c{index}", have, want, by_name=False)
        row = ", ".join(values.get(column.name) or convert("", None, column) for column in table.schema)
        return f"SELECT {row} FROM {staged} AS s({', '.join(f'c{index}' for index in range(len(columns)))})"

    def columns(self, table: Table, names: list[Node]) -> list[Column]:
        columns: list[Column] = []
        for name in names:
            if not (column := find(table.schema, name.name)):
                raise ApiError(f"Column {name.name} is not present in table {table}")
            require(column not in columns, f"Column {name.name} is assigned more than once")
            columns.append(column)
        return columns or list(table.schema)

    def values(self, nodes: list[Node], columns: list[Column]) -> str:
        require(len(nodes) == len(columns), f"Inserted row has {len(nodes)} columns, expected {len(columns)}")
        return ", ".join(self.sql(coerce(node, column)) for node, column in zip(nodes, columns, strict=True))

    def insert(self, statement: Node) -> None:
        into, source = statement.this, statement.expression
        if extra := [key for key, value in statement.args.items() if value and key not in ("this", "expression")]:
            raise unmodelled(f"INSERT with {extra}")
        table = self.table(into.find(exp.Table))
        columns = self.columns(table, into.expressions)
        if isinstance(source, exp.Values):
            rows = [f"({self.values(row.expressions, columns)})" for row in source.expressions]
            # DuckDB would unite the structs of several rows by name.
            queries = [f"FROM (VALUES {r})" for r in (rows if any(c.fields for c in columns) else [", ".join(rows)])]
        else:
            if isinstance(source, exp.Select) and not source.is_star and len(source.expressions) == len(columns):
                source.set("expressions", list(map(coerce, source.expressions, columns)))
            queries = [self.sql(source)]
        self.apply(table, [], [self.assign(table, columns, query) for query in queries], 0)

    def target(self, node: Node) -> tuple[Table, str, str]:
        table, alias = self.table(node), quote(node.alias_or_name)
        return table, alias, f"{table.stored} AS {alias}"

    def updated(self, node: Node, assignments: list[Node], rows: str) -> str:
        table, alias, _ = self.target(node)
        require(assignments and all(isinstance(a, exp.EQ) for a in assignments), "Syntax error: Expected assignments")
        if any(a.this.table.lower() not in ("", node.alias_or_name.lower()) for a in assignments):
            raise unmodelled("assignments to anything but the target's own columns")
        columns = self.columns(table, [a.this for a in assignments])
        kept = [column for column in table.schema if column not in columns]
        values = [
            self.values([a.expression for a in assignments], columns),
            *(f"{alias}.{quote(c.name)}" for c in kept),
        ]
        return self.assign(table, columns + kept, f"SELECT {', '.join(values)} {rows}")

    def update(self, statement: Node) -> None:
        require(statement.args.get("where"), f"{statement.key.upper()} must have a WHERE clause")
        require(not statement.args.get("using"), "Syntax error: Unexpected keyword USING")
        node = statement.this or statement.args["tables"][0]
        table, alias, target = self.target(node)
        others = f", {self.sql(other.this)}" if (other := statement.args.get("from_")) else ""
        rows = f"FROM {target}{others} WHERE {self.sql(statement.args['where'].this)}"
        removed = [self.stage(f"SELECT {alias}.{ROW} {rows}")]
        added = [self.updated(node, statement.expressions, rows)] if isinstance(statement, exp.Update) else []
        self.apply(table, removed, added, self.count(removed, unique=True) if added else 0)

    def merge(self, statement: Node) -> None:
        table, alias, target = self.target(statement.this)
        using, whens = statement.args["using"], statement.args["whens"]
        require(statement.args.get("on"), "Syntax error: Expected keyword ON")
        require(not statement.args["on"].find(exp.Table), "Unsupported subquery with table in join predicate")
        outer = {statement.this.alias_or_name.lower(), using.alias_or_name.lower()}
        for query in whens.find_all(exp.Select):
            foreign = outer - {inner.alias_or_name.lower() for inner in query.find_all(exp.Table)}
            correlated = any(column.table.lower() in foreign for column in query.find_all(exp.Column))
            require(not correlated, "Correlated Subquery is unsupported in WHEN clause.")
        source, on = self.sql(using), self.sql(statement.args["on"])
        joins = {
            "MATCHED": f"{target} JOIN {source}",
            "NOT MATCHED": f"{source} ANTI JOIN {target}",
            "NOT MATCHED BY SOURCE": f"{target} ANTI JOIN {source}",
        }
        earlier: dict[str, list[str]] = {kind: [] for kind in joins}
        removed, added, matched, updates, rewrites = [], [], [], [], False
        for when in whens.expressions:
            kind = "NOT " * (not when.args["matched"]) + "MATCHED" + " BY SOURCE" * bool(when.args["source"])
            then, condition = when.args["then"], self.sql(when.args.get("condition") or exp.true())
            inserts, deletes = isinstance(then, exp.Insert), then.name.upper() == "DELETE"
            known = inserts or deletes or isinstance(then, exp.Update)
            require(known and kind in joins and inserts == (kind == "NOT MATCHED"), f"Invalid action WHEN {kind}")
            unclaimed = "".join(f" AND ({other}) IS NOT TRUE" for other in earlier[kind])
            earlier[kind].append(condition)
            rows = f"FROM {joins[kind]} ON {on} WHERE ({condition}){unclaimed}"
            if inserts:
                columns = self.columns(table, then.this.expressions if then.this else [])
                require(then.expression or (then.this and then.this.name == "ROW"), "Expected VALUES or ROW")
                values = self.values(then.expression.expressions, columns) if then.expression else "*"
                added.append(self.assign(table, columns, f"SELECT {values} {rows}"))
                continue
            removed.append(self.stage(f"SELECT {alias}.{ROW} {rows}"))
            matched += removed[-1:] * (kind == "MATCHED")
            if not deletes:
                updates.append(removed[-1])
                added.append(self.updated(statement.this, then.expressions, rows))
                rewrites |= kind == "MATCHED"
        self.count(matched, unique=rewrites)  # A MERGE that only deletes may match a row twice.
        self.apply(table, removed, added, self.count(updates))

    def count(self, staged: list[str], unique: bool = False) -> int:
        rows = self.union(staged)
        require(not (unique and self.catalog.value(f"SELECT count(*) > count(DISTINCT {ROW}) FROM {rows}")), SEVERAL)
        return int(self.catalog.value(f"SELECT count(*) FROM {rows}"))

    def union(self, staged: list[str]) -> str:
        return f"(SELECT 0 AS {ROW} WHERE false{''.join(f' UNION ALL FROM {name}' for name in staged)})"

    def apply(self, table: Table, removed: list[str], added: list[str], updated: int) -> None:
        deleted, inserted = self.catalog.write(table, f"{ROW} IN {self.union(removed)}", added)
        counts = {
            "insertedRowCount": inserted - updated,
            "deletedRowCount": deleted - updated,
            "updatedRowCount": updated,
        }
        statistics = {
            "numDmlAffectedRows": str(sum(counts.values())),
            "dmlStats": {name: str(count) for name, count in counts.items() if count},
        }
        self.result = replace(self.result, statistics=self.result.statistics | statistics)
