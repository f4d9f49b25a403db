"""Draws FROM clauses: tables, subqueries, table functions, pivots, and joins of every kind."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from random import Random

from expressions import FAMILIES, KEYS, Column, Expressions, Scope
from tables import DAILY, KINDS, WHOLE, World
from tree import Node, listed, optional, removable, sql

JOINS = ["JOIN"] * 4 + ["LEFT JOIN"] * 5 + ["RIGHT JOIN", "FULL JOIN", "FULL JOIN", "SEMI JOIN", "ANTI JOIN"]


@dataclass(frozen=True)
class Query:
    """A query, or a table's name. The nodes of its columns are their bare names."""

    node: Node
    columns: list[Column]
    key: list[Column] | None = None
    # The ORDER BY clause, if that leaves no two different rows tied.
    order: Node | None = None


@dataclass(frozen=True)
class Source:
    node: Node
    scope: Scope
    is_table: bool = False
    # The columns by which a further table can be joined with USING, if not any.
    using: list[str] = field(default_factory=list)

    def column(self, name: str) -> Node:
        return next(column.node for column in self.scope.columns if column.name == name)


def base_table(name: str) -> Query:
    columns = [
        Column(sql(column, kind=kind), column, is_tame=column == "f", is_raw=kind == "float")
        for column, kind in KINDS.items()
    ]
    return Query(sql(name), columns, columns[:1])


TABLES = {name: base_table(name) for name in WHOLE + DAILY}


class Relations(Expressions):
    def __init__(self, draw: Random, world: World) -> None:
        super().__init__(draw, world)
        self.names = 0
        # Common table expressions and models, which are preferred to the tables.
        self.named: list[Query] = []
        # The columns that joins have compared so far.
        self.linked: list[Node] = []

    @abstractmethod
    def query(self, kinds: list[str], outer: list[Column]) -> Query: ...

    def name(self, prefix: str) -> str:
        self.names += 1
        return f"{prefix}{self.names}"

    def some_keys(self) -> list[str]:
        return ["int", *(self.pick(KEYS) for _ in range(self.pick([1, 2, 3])))]

    def aliased(self, query: Query, before: str = "", after: str = "", names: str = "") -> Source:
        alias = removable(self.name("t"))
        columns = {column: column.under(alias) for column in query.columns}
        key = [columns[column].node for column in query.key] if query.key else None
        node = sql(before, query.node, after, " AS ", alias, names)
        return Source(node, Scope(list(columns.values()), key=key))

    def table(self, name: str = "") -> Source:
        return replace(self.aliased(TABLES[name or self.pick("aaabbbcpq")]), is_table=True)

    def made(self, node: Node, kinds: dict[str, str], lists_names: bool = False) -> Source:
        columns = [Column(sql(name, kind=kind), name) for name, kind in kinds.items()]
        return self.aliased(Query(node, columns), names=f"({', '.join(kinds)})" * lists_names)

    def relation(self, outer: list[Column]) -> Source:
        if self.named and self.chance(0.6):
            return self.aliased(self.pick(self.named))
        if self.spend(0.2):
            return self.aliased(self.query(self.some_keys(), outer if self.chance(0.3) else []), "(", ")")
        if self.chance(0.07):
            return self.pick([self.values, self.series, self.pivot, self.unpivot])()
        return self.table()

    def values(self) -> Source:
        kinds = {"k": "int", "v": self.pick(KEYS)}
        rows = (removable("(", self.literal("int"), ", ", self.literal(kinds["v"]), ")") for _ in range(3))
        return self.made(sql("(VALUES ", listed(rows), ")"), kinds, lists_names=True)

    def series(self) -> Source:
        name = self.pick(["range", "generate_series"])
        if self.chance(0.5):
            bounds = self.pick(["3", "1, 4", "5, 0, -2", "2, 1"])
            return self.made(sql(f"{name}({bounds})"), {"k": "int"}, lists_names=True)
        kind = self.pick(["ts", "tstz"])
        start = self.world.literal(self.draw, kind)
        step, length = self.pick([("1 day", "3 days"), ("1 hour", "4 hours"), ("1 month", "70 days")])
        call = f"{name}({start}, {start} + INTERVAL '{length}', INTERVAL '{step}')"
        return self.made(sql(call), {"v": kind}, lists_names=True)

    def pivot(self) -> Source:
        table = self.pick(WHOLE)
        value = self.pick(["i", "d", "f"])
        function = self.pick(["min", "max", "count"] + ["sum"] * (value != "d"))
        kind = "int" if function == "count" else KINDS[value]
        text = (
            f"(SELECT * FROM (SELECT k, g, {value} FROM {table}) PIVOT ({function}({value}) FOR g IN ('a', 'b', 'z')))"
        )
        if self.chance(0.3):
            text = f"(PIVOT {table} ON g IN ('a', 'b', 'z') USING {function}({value}) GROUP BY k)"
        return self.made(sql(text), {"k": "int", "a": kind, "b": kind, "z": kind})

    def unpivot(self) -> Source:
        table = self.pick(WHOLE)
        columns, kind = self.pick([("k, i", "int"), ("g, s", "text"), ("i, d", "dec"), ("ts, born", "tstz")])
        nulls = self.pick(["", "", " INCLUDE NULLS"])
        text = f"(SELECT * FROM (SELECT id, {columns} FROM {table}) UNPIVOT{nulls} (v FOR label IN ({columns})))"
        return self.made(sql(text), {"id": "int", "label": "text", "v": kind})

    def link(self, left: list[Column], right: list[Column], operator: str = "") -> Node:
        """Compares a column of each side, mostly namesakes for equality."""
        operator = operator or self.pick(["="] * 12 + ["IS NOT DISTINCT FROM", "IS NOT DISTINCT FROM", "<", ">=", "<>"])
        pairs = [(one, other) for one in left for other in right if one.name == other.name and one.kind == other.kind]
        liked = ("id", "k", "g", "ts") if self.chance(0.75) else KINDS
        pairs = [pair for pair in pairs if pair[0].name in liked and pair[0].kind in KEYS]
        if not pairs or self.chance(0.15):
            family = self.pick([["int"], FAMILIES["num"], FAMILIES["num"], FAMILIES["moment"]])
            pairs = [(one, other) for one in left if one.kind in family for other in right if other.kind in family]
        if not pairs or self.chance(0.1):
            sides = [self.expression("int", Scope(side, allows_subqueries=False), 1) for side in (left, right)]
        else:
            sides = [column.node for column in self.pick(pairs)]
            self.linked += sides
        self.draw.shuffle(sides)
        return removable("(", sides[0], f" {operator} ", sides[1], ")", kind="bool")

    def condition(self, left: Scope, right: Scope) -> Node:
        both = Scope(left.columns + right.columns, allows_subqueries=self.chance(0.1))
        conditions = [self.link(left.columns, right.columns)]
        if self.chance(0.12):
            conditions.append(self.link(left.columns, right.columns))
        if self.chance(0.3):
            conditions.append(removable(self.expression("bool", self.pick([both, left.plain(), right.plain()]), 1)))
        return listed(conditions, " OR " if self.chance(0.15) else " AND ")

    def source(self, outer: list[Column]) -> Source:
        source = self.relation(outer)
        for _ in range(3):
            if not self.spend(0.45):
                break
            join = self.pick([self.join] * 12 + [self.using_join] * 3 + [self.asof_join, self.lateral, self.unnest])
            source = join(source)
        return replace(source, scope=replace(source.scope, outer=outer))

    def joined(self, left: Source, right: Source, join: str, *rest: Node | str) -> Source:
        columns = [column for column in left.scope.columns if column.is_qualified]
        key = left.scope.key
        if "SEMI" not in join and "ANTI" not in join:
            columns += right.scope.columns
            # In a full join, a NULL key of one side would tie with the other side's padding.
            has_key = "FULL" not in join or (left.is_table and right.is_table)
            key = key + right.scope.key if key and right.scope.key and has_key else None
        node = sql(left.node, optional(f" {join} ", right.node, *rest))
        return Source(node, Scope(columns, key=key))

    def join(self, left: Source) -> Source:
        right = self.relation([])
        if self.chance(0.05):
            return self.joined(left, right, "CROSS JOIN")
        if self.spend(0.08):
            nested = self.join(right)
            right = replace(nested, node=sql("(", nested.node, ")"))
        return self.joined(left, right, self.pick(JOINS), " ON ", self.condition(left.scope, right.scope))

    def using_join(self, left: Source) -> Source:
        if not left.is_table and not left.using:
            return self.join(left)
        names = left.using or self.pick([["id"], ["id"], ["k"], ["k", "g"], ["ts"], ["d"], ["f"], ["i"]])
        source = self.joined(left, self.table(), self.pick(JOINS), f" USING ({', '.join(names)})")
        merged = [Column(sql(name, kind=KINDS[name]), name) for name in names]
        columns = [replace(column, is_raw=False) for column in source.scope.columns] + merged * 4
        return replace(source, scope=replace(source.scope, columns=columns), using=names)

    def asof_join(self, left: Source) -> Source:
        """The right side has one row for each value that is compared."""
        right = self.table()
        name = "id"
        if self.chance(0.6):
            name = self.pick(["ts", "ts", "dt", "d"])
            text = f"(SELECT k, {name}, max(i) AS i FROM {self.pick('abp')} GROUP BY k, {name})"
            right = self.made(sql(text), {"k": "int", name: KINDS[name], "i": "int"})
        near = [column.node for column in left.scope.columns if column.kind == KINDS[name]]
        integers = [column.node for column in left.scope.columns if column.kind == "int"]
        if not near or not integers:
            return self.join(left)
        condition = sql(self.pick(near), self.pick([" >= ", " >= ", " > ", " <= ", " < "]), right.column(name))
        equal = sql(" AND ", self.pick(integers), " = ", right.column("k"))
        rest = equal if name != "id" else optional(equal) if self.chance(0.5) else ""
        return self.joined(left, right, self.pick(["ASOF JOIN", "ASOF LEFT JOIN"]), " ON ", condition, rest)

    def lateral(self, left: Source) -> Source:
        right = self.aliased(self.query(self.some_keys(), left.scope.visible()), "LATERAL (", ")")
        join, rest = self.pick([("CROSS JOIN", ""), ("JOIN", " ON true"), ("LEFT JOIN", " ON true")])
        return self.joined(left, right, join, rest)

    def unnest(self, left: Source) -> Source:
        items = self.expression("list", Scope(left.scope.visible(), allows_subqueries=False), self.pick([0, 1]))
        right = self.made(sql("unnest(", items, ")"), {"k": "int"}, lists_names=True)
        if self.chance(0.2):
            right = self.made(sql("unnest(", items, ") WITH ORDINALITY"), {"k": "int", "i": "int"}, lists_names=True)
        return self.joined(left, right, *self.pick([("CROSS JOIN", ""), ("CROSS JOIN", ""), ("LEFT JOIN", " ON true")]))
