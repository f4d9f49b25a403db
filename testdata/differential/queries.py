"""Draws whole queries that have one right answer.

Only kinds in KEYS are grouped, sorted or made distinct. A LIMIT or DISTINCT ON orders by every output, so that the
rows that tie are the same.
"""

from dataclasses import replace

from expressions import DIRECTIONS, FAMILIES, KEYS, OUTPUTS, Column, Scope
from relations import Query, Relations, Source
from tables import KINDS
from tree import Node, descendants, listed, optional, removable, sql, together

SET_OPERATIONS = ["UNION ALL", "UNION ALL", "UNION", "UNION", "EXCEPT", "INTERSECT", "EXCEPT ALL", "INTERSECT ALL"]
COMPARISONS = ["=", "<>", "<", "<=", ">", ">="]


class Queries(Relations):
    def statement(self, outputs: list[str] = OUTPUTS) -> Query:
        kinds = [self.pick(outputs) for _ in range(self.pick([1, 2, 2, 3, 4]))]
        definitions = []
        while self.spend(0.15):
            definitions.append(self.definition())
        if not definitions and self.chance(0.01):
            return self.recursion()
        query = self.query(kinds, [], is_top=True)
        if not definitions:
            return query
        return replace(query, node=sql(optional("WITH ", listed(definitions), " "), query.node, kind="query"))

    def definition(self) -> Node:
        name = removable(self.name("w"))
        query = self.query(self.some_keys(), [])
        self.named.append(replace(query, node=name))
        return sql(name, " AS ", self.pick(["", "", "", "MATERIALIZED "]), "(", query.node, ")")

    def recursion(self) -> Query:
        union = self.pick(["UNION", "UNION ALL"])
        step = self.pick(["SELECT k + 1, g FROM r", "SELECT r.k + 1, b.g FROM r JOIN b ON b.id = r.k"])
        start = f"SELECT CAST(k AS BIGINT), g FROM {self.pick('abc')}"
        columns = [Column(sql(name, kind=KINDS[name]), name) for name in ("k", "g")]
        self.named.append(Query(sql("r"), columns))
        query = self.select(self.aliased(self.named[0]), self.some_keys())
        prefix = f"WITH RECURSIVE r(k, g) AS ({start} {union} {step} WHERE r.k < 4) "
        return replace(query, node=sql(prefix, query.node, kind="query"))

    def star(self) -> Query:
        """Its columns are not listed, since their names may repeat."""
        source = self.source([])
        return Query(sql("SELECT * FROM ", source.node, self.where(source.scope), kind="query"), [])

    def query(self, kinds: list[str], outer: list[Column], is_top: bool = False) -> Query:
        if all(kind in KEYS for kind in kinds) and self.spend(0.13):
            query = self.set_operation(kinds, outer)
            return self.ordered(query, None) if self.chance(0.25) else query
        return self.select(self.source(outer), kinds, is_top=is_top)

    def set_operation(self, kinds: list[str], outer: list[Column]) -> Query:
        """The right side may have narrower types, which the result's then hold."""
        narrower = {"dec": "int", "float": "dec", "tstz": "date", "ts": "date"}
        other_kinds = [narrower.get(kind, kind) if self.chance(0.2) else kind for kind in kinds]
        names = [removable(self.name("c")) for _ in kinds]
        left = self.select(self.source(outer), kinds, names)
        right = self.select(self.source(outer), other_kinds, names)
        return self.combined(left, right)

    def combined(self, left: Query, right: Query) -> Query:
        parts: list[Node | str] = ["(", left.node, f") {self.pick(SET_OPERATIONS)} (", right.node, ")"]
        columns = [replace(column, is_tame=False) for column in left.columns]
        return Query(Node(parts, "query"), columns)

    def where(self, scope: Scope) -> Node:
        conditions = []
        if scope.outer and self.chance(0.9):
            conditions.append(self.link(scope.outer, scope.columns))
        columns = [column.node for column in scope.columns if column.kind in KEYS]
        linked = [column for column in columns if column in self.linked]
        if linked and not scope.outer and self.chance(0.35):
            # Plain tests on a join's keys and sides are what optimisers move. The last key is of the last table.
            key = linked[-1] if self.chance(0.6) else self.pick(linked)
            conditions.append(removable(key, " IS NULL") if self.chance(0.4) else self.plain_test(key))
            conditions += [self.plain_test(self.pick(columns))] if self.chance(0.7) else []
        elif self.chance(0.25 if scope.outer else 0.45):
            conditions.append(removable(self.expression("bool", scope, self.pick([1, 1, 2]))))
        return optional(" WHERE ", listed(conditions, " AND "))

    def plain_test(self, column: Node) -> Node:
        if self.chance(0.25):
            return removable(column, " IS NOT NULL")
        operator = self.pick([" <> ", " <> ", " >= ", " <= ", " > "])
        if column.kind == "tstz" and self.chance(0.6):
            return removable("date_trunc('day', ", column, ")", operator, self.world.literal(self.draw, "timetext"))
        return removable(column, operator, self.world.literal(self.draw, column.kind))

    def grouped(self, scope: Scope, kinds: list[str], has_keys: bool) -> tuple[Scope, Node]:
        """The scope after grouping, and the clauses that group."""
        keys = [self.key_expression(scope) for _ in range(self.pick([1, 1, 2]) * has_keys)]
        plain = {column.node for column in scope.columns if column.is_qualified}
        columns = [Column(removable(key, kind=key.kind), is_qualified=key in plain) for key in dict.fromkeys(keys)]
        columns += [Column(scope.time)] if scope.time else []
        keys = [column.node for column in columns]
        clause = listed(keys)
        key = keys or None
        # Spanwise refuses a constant among the keys of grouping sets.
        inputs = {column.node for column in scope.columns}
        if keys and not scope.time and self.chance(0.2) and all(inputs & set(descendants(each)) for each in keys):
            key = None
            sets = sql("GROUPING SETS ((", together(keys), "), (", keys[-1], "), ())")
            clause = self.pick(
                [sql("ROLLUP (", clause, ")"), sql("ROLLUP (", clause, ")"), sql("CUBE (", clause, ")"), sets]
            )
            columns += [Column(sql("grouping(", self.pick(keys), ")", kind="int"))] * self.chance(0.5)
        aggregates = [Column(self.aggregate(kind, scope)) for kind in [*kinds, "int"]]
        after = replace(scope, columns=columns + aggregates, key=key)
        having = optional(" HAVING ", self.expression("bool", after, 1)) if self.chance(0.2) else ""
        return after, sql(optional(" GROUP BY ", clause), having)

    def select(self, source: Source, kinds: list[str], names: list[Node] | None = None, is_top: bool = False) -> Query:
        """With `names`, it has exactly the columns asked for. Otherwise it may add some."""
        scope = source.scope
        clauses: list[Node | str] = [" FROM ", source.node, self.where(scope)]
        # The columns that are worth showing as they are.
        notable: list[Column] = []
        if self.chance(0.3):
            scope, clause = self.grouped(scope, kinds, has_keys=self.chance(0.75))
            clauses.append(clause)
            notable += [column for column in scope.columns if column.node is not scope.time]
        if self.chance(0.2):
            windows = [Column(self.window(scope)) for _ in range(self.pick([1, 1, 2]))]
            notable = windows + notable
            if windows[0].kind in KEYS and self.chance(0.25):
                bound = sql("2") if windows[0].kind == "int" else self.expression(windows[0].kind, scope.plain(), 0)
                clauses.append(optional(" QUALIFY ", windows[0].node, self.pick([" <= ", " <> ", " >= "]), bound))
            scope = replace(scope, columns=scope.columns + windows * 3)
        values = [self.output(kind, scope, notable) for kind in kinds]
        key = None
        if names is None:
            values += [column.node for column in notable[:3] if column.node not in values and column.kind in KEYS]
            if scope.key and self.chance(0.5):
                key = range(len(values), len(values) + len(scope.key))
                values += scope.key
            if not notable and self.chance(0.03):
                values.append(sql("unnest(", self.expression("list", scope.plain(), 1), ")", kind="int"))
                key = None
            if is_top:
                values = [self.loose(value) for value in values]
        values = [scope.time, *values] if scope.time else values
        names = names or self.output_names(values, is_top)
        tame = {column.node for column in scope.columns if column.is_tame}
        columns = [
            Column(Node([name], value.kind, needs=[value]), str(name.parts[0]), is_tame=value in tame)
            for name, value in zip(names, values, strict=True)
        ]
        items = listed(sql(value, " AS ", name) for name, value in zip(names, values, strict=True))
        query = Query(sql("SELECT ", items, *clauses, kind="query"), columns, key and [columns[n] for n in key] or None)
        return self.finished(query, scope)

    def output(self, kind: str, scope: Scope, notable: list[Column]) -> Node:
        matching = [column.node for column in notable if column.kind == kind]
        if matching and self.chance(0.6):
            return self.pick(matching)
        return self.expression(kind, scope, self.pick([0, 1, 1, 2, 2, 3]))

    def loose(self, value: Node) -> Node:
        """Nothing reads a statement's own columns, so any part of one may stand for it."""
        parts = [node for node in descendants(value) if node.kind in KEYS]
        return Node([value], value.kind, simpler=parts[:12])

    def output_names(self, values: list[Node], is_top: bool) -> list[Node]:
        """A subquery's columns often take the names of the tables' own."""
        free = dict(KINDS) if not is_top and self.chance(0.6) else {}
        names = []
        for value in values:
            name = next((name for name, kind in free.items() if kind == value.kind), None) or self.name("c")
            free.pop(name, None)
            names.append(removable(name))
        return names

    def finished(self, query: Query, scope: Scope) -> Query:
        """Perhaps with DISTINCT, DISTINCT ON, ORDER BY or LIMIT."""
        if not all(column.kind in KEYS for column in query.columns):
            return query
        rest = query.node.parts[1:]
        if self.chance(0.1):
            query = replace(query, node=sql("SELECT ", optional("DISTINCT "), *rest, kind="query"))
            return self.ordered(query, None) if not scope.time and self.chance(0.3) else query
        if self.chance(0.05):
            first = query.columns[0].node
            order = listed([first, *(sql(column.node, self.pick(DIRECTIONS)) for column in query.columns[1:])])
            parts = ["SELECT ", optional("DISTINCT ON (", first, ") "), *rest, " ORDER BY ", order]
            return replace(query, node=Node(parts, "query"))
        return self.ordered(query, scope) if not scope.time and self.chance(0.25) else query

    def ordered(self, query: Query, scope: Scope | None, limit: str = "") -> Query:
        columns = self.draw.sample(query.columns, len(query.columns))
        keys = listed(sql(column.node, self.pick(DIRECTIONS)) for column in columns)
        if scope and self.chance(0.3):
            keys = sql(optional(self.sort_key(scope), ", "), keys)
        elif self.chance(0.15):
            keys = sql(self.pick(["ALL", "ALL DESC"]))
        if limit:
            return replace(query, node=sql(query.node, " ORDER BY ", keys, limit, kind="query"))
        limits = [" LIMIT 1", " LIMIT 2", " LIMIT 3", " LIMIT 5", " LIMIT 3 OFFSET 1", " LIMIT 1 OFFSET 2", " OFFSET 2"]
        order = optional(" ORDER BY ", keys, optional(self.pick(limits)) if self.chance(0.65) else "")
        return replace(query, node=sql(query.node, order, kind="query"), order=order)

    def subquery(self, kind: str, scope: Scope) -> Node:
        outer = scope.visible() if self.chance(0.65) else []
        if kind != "bool" or self.chance(0.15):
            return Node(["(", self.scalar(kind, outer), ")"], kind, simpler=[self.literal(kind)])
        parts: list[Node | str]
        if self.chance(0.35):
            parts = [self.pick(["EXISTS (", "NOT EXISTS ("]), self.query(["int"], outer).node, ")"]
        else:
            inner = self.pick(KEYS)
            mixed = inner in FAMILIES["num"] and self.chance(0.4)
            value = self.argument("num" if mixed else inner, scope.plain(), self.pick([0, 0, 1]))
            quantified = f"{self.pick(COMPARISONS)} {self.pick(['ANY', 'ALL'])}"
            operator = self.pick(["IN", "IN", "NOT IN", "NOT IN", quantified, quantified])
            rows = self.select(self.source(outer), [inner], [sql(self.name("c"))])
            parts = [value, f" {operator} (", rows.node, ")"]
        return Node(["(", *parts, ")"], "bool", simpler=[self.literal("bool")])

    def scalar(self, kind: str, outer: list[Column]) -> Node:
        """A query of one column and at most one row."""
        if outer and self.chance(0.15):
            table = self.table()
            wanted = self.expression("int", Scope(outer, allows_subqueries=False), 0)
            value = self.expression(kind, replace(table.scope, outer=outer), 1)
            return sql("SELECT ", value, " FROM ", table.node, " WHERE ", table.column("id"), " = ", wanted)
        source = self.source(outer)
        rest = sql(" FROM ", source.node, self.where(source.scope))
        if self.chance(0.7):
            after, having = self.grouped(source.scope, [kind], has_keys=False)
            value = after.columns[0].node
            if self.chance(0.3):
                value = sql("coalesce(", value, ", ", self.expression(kind, after, 1), ")", kind=kind)
            return sql("SELECT ", value, rest, having, kind="query")
        name = Column(sql(self.name("c"), kind=kind))
        rows = Query(sql("SELECT ", self.expression(kind, source.scope, 1), " AS ", name.node, rest), [name])
        return self.ordered(rows, source.scope, self.pick([" LIMIT 1", " LIMIT 1", " LIMIT 1 OFFSET 1"])).node

    def daily(self) -> Query:
        """A query whose first column is a time, and whose rows of one day need only that day of its inputs."""
        kinds = [self.pick(KEYS) for _ in range(self.pick([1, 2, 3]))]
        names = [sql("t"), *(removable(self.name("c")) for _ in kinds)]
        time = self.pick(["{}", "{}", "date_trunc('day', {})", "date_trunc('day', {})", "CAST({} AS DATE)"])
        query = self.select(self.daily_source(time), kinds, names)
        return self.combined(query, self.select(self.daily_source(time), kinds, names)) if self.chance(0.2) else query

    def daily_source(self, time: str) -> Source:
        self.budget = 0
        source = self.table(self.pick("ppq"))
        instant = source.column("ts")
        if self.chance(0.3):
            right = self.table(self.pick("pqq"))
            more = optional(" AND ", self.condition(source.scope, right.scope)) if self.chance(0.3) else ""
            join = self.pick(["JOIN", "LEFT JOIN", "LEFT JOIN", "FULL JOIN", "SEMI JOIN", "ANTI JOIN"])
            source = self.joined(source, right, join, " ON ", instant, " = ", right.column("ts"), more)
            if join == "FULL JOIN":
                instant = sql("coalesce(", instant, ", ", right.column("ts"), ")")
        if self.chance(0.3):
            right = self.table(self.pick("abc"))
            join = self.pick(["JOIN", "LEFT JOIN"])
            source = self.joined(source, right, join, " ON ", self.condition(source.scope, right.scope))
        before, after = time.split("{}")
        node = sql(before, instant, after, kind="date" if "DATE" in time else "tstz")
        return replace(source, scope=replace(source.scope, time=node, allows_subqueries=False))
