"""Draws typed expressions, aggregates and window functions from the forms in expressions.txt."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random
from typing import TypeVar

from tables import World
from tree import Node, listed, optional, removable, sql, together

T = TypeVar("T")
# The kinds whose equal values cannot be told apart, so that they can be grouped and sorted.
KEYS = ["int"] * 6 + ["dec", "dec", "float", "float", "text", "text", "text", "bool", "date", "tstz", "tstz", "ts"]
OUTPUTS = KEYS + ["dec", "bool", "approx", "approx", "interval", "list"]
FAMILIES = {
    "exact": ["int", "dec"],
    "num": ["int", "int", "dec", "float"],
    "moment": ["date", "ts", "tstz", "tstz"],
    "key_text": [kind for kind in KEYS if kind != "float"],
}
TYPES = {
    "int": "INTEGER",
    "dec": "DECIMAL(10,2)",
    "float": "DOUBLE",
    "approx": "DOUBLE",
    "text": "VARCHAR",
    "bool": "BOOLEAN",
    "date": "DATE",
    "ts": "TIMESTAMP",
    "tstz": "TIMESTAMPTZ",
    "interval": "INTERVAL",
    "list": "INTEGER[]",
}
DIRECTIONS = ["", "", "", " DESC", " DESC", " NULLS FIRST", " DESC NULLS FIRST", " ASC NULLS LAST"]
BOUNDS = ["UNBOUNDED PRECEDING", "{far} PRECEDING", "{near} PRECEDING", "CURRENT ROW"]
BOUNDS += ["{near} FOLLOWING", "{far} FOLLOWING", "UNBOUNDED FOLLOWING"]
DISTANCES = {
    "int": ("1", "3"),
    "dec": ("0.5", "2"),
    "date": ("INTERVAL 1 DAY", "INTERVAL 1 MONTH"),
    "tstz": ("INTERVAL '1 hour'", "INTERVAL '1 day'"),
}


def read_forms() -> dict[str, list[str]]:
    forms: dict[str, list[str]] = defaultdict(list)
    section = ""
    for line in Path(__file__).with_suffix(".txt").read_text().splitlines():
        if heading := re.fullmatch(r"\[([a-z ]+)\]", line):
            section = heading[1]
        elif not line.startswith("#") and (form := re.fullmatch(r"(?:(\d+)x )?(.+)", line)):
            forms[section] += [form[2]] * int(form[1] or 1)
    for kind in TYPES:
        forms[kind] += forms["any"] + forms["comparable"] * (kind in KEYS)
        forms[f"aggregate {kind}"] += forms["aggregate any"] * (kind in KEYS)
    return forms


FORMS = read_forms()


@dataclass(frozen=True)
class Column:
    node: Node
    name: str = ""
    is_tame: bool = False
    is_raw: bool = False
    # Whether a subquery can name it.
    is_qualified: bool = False

    @property
    def kind(self) -> str:
        return self.node.kind

    def under(self, alias: Node) -> "Column":
        node = sql(alias, ".", self.node, kind=self.kind)
        return Column(node, self.name, self.is_tame, self.is_raw, is_qualified=True)


@dataclass(frozen=True)
class Scope:
    columns: list[Column]
    outer: list[Column] = field(default_factory=list)
    # Expressions that no two rows share, if any are known.
    key: list[Node] | None = None
    allows_subqueries: bool = True
    # In a daily model: the time that every group and window must keep apart.
    time: Node | None = None

    def plain(self) -> "Scope":
        return replace(self, outer=[], allows_subqueries=False)

    def visible(self) -> list[Column]:
        """What a subquery sees."""
        return [column for column in self.columns if column.is_qualified] + self.outer


def is_call(text: str) -> bool:
    """Whether a form needs no parentheses around it."""
    bare = re.sub(r"\{[^{}]*\}", "x", text)
    while (inner := re.sub(r"\([^()]*\)", "·", bare)) != bare:
        bare = inner
    return bool(re.fullmatch(r"\w+·|CASE .* END", bare))


CALLS = {form for forms in FORMS.values() for form in forms if is_call(form)}


class Expressions(ABC):
    def __init__(self, draw: Random, world: World) -> None:
        self.draw = draw
        self.world = world
        # How many more subqueries, joins and set operations the query may have.
        self.budget = draw.choice([0, 1, 1, 2, 2, 3, 4])

    @abstractmethod
    def subquery(self, kind: str, scope: Scope) -> Node: ...

    def chance(self, probability: float) -> bool:
        return self.draw.random() < probability

    def pick(self, options: Sequence[T]) -> T:
        return options[int(self.draw.random() * len(options))]

    def spend(self, probability: float) -> bool:
        spent = self.budget > 0 and self.chance(probability)
        self.budget -= spent
        return spent

    def literal(self, kind: str) -> Node:
        text = f"CAST(NULL AS {TYPES[kind]})" if self.chance(0.05) else self.world.literal(self.draw, kind)
        return sql(text, kind=kind)

    def expression(self, kind: str, scope: Scope, depth: int) -> Node:
        if scope.allows_subqueries and kind in KEYS and self.spend(0.2 if kind == "bool" else 0.03):
            return self.subquery(kind, scope)
        source = scope.outer if scope.outer and self.chance(0.12) else scope.columns
        columns = [column for column in source if column.node.kind == kind]
        is_leaf = depth <= 0 or self.chance(0.25)
        if is_leaf and columns and self.chance(0.3 if kind == "bool" and depth >= 0 else 0.82):
            return self.pick(columns).node
        if is_leaf and (depth < 0 or (kind != "bool" and (columns or self.chance(0.5)))):
            return self.literal(kind)
        form = self.pick(FORMS[kind])
        parts = self.fill(form, kind, scope, depth - 1)
        children = [part for part in parts if isinstance(part, Node) and part.kind == kind]
        simpler = [*children, *(column.node for column in columns[:1]), self.literal(kind)]
        return Node(parts if form in CALLS else ["(", *parts, ")"], kind, simpler=simpler)

    def fill(self, form: str, kind: str, scope: Scope, depth: int) -> list[Node | str]:
        key = self.pick(KEYS)
        repeated: dict[str, Node] = {}
        parts: list[Node | str] = []
        for place, piece in enumerate(re.split(r"[{}]", form)):
            if place % 2 == 0:
                parts.append(piece)
            elif " | " in piece:
                parts.append(self.pick(piece.split(" | ")))
            elif piece.startswith("="):
                parts.append(self.world.literal(self.draw, piece[1:]))
            elif piece in repeated:
                parts.append(repeated[piece])
            else:
                slot = piece.partition("#")[0]
                node = self.argument({"same": kind, "key": key}.get(slot, slot), scope, depth)
                if "#" in piece:
                    repeated[piece] = node = self.sortable(node)
                parts.append(node)
        return parts

    def argument(self, slot: str, scope: Scope, depth: int) -> Node:
        if slot == "small":
            number = sql(self.pick(["0", "1", "2", "3", "(-1)", "(-2)"]), kind="int")
            if self.chance(0.4):
                return number
            return Node(["CAST(", self.expression("int", scope, 0), " % 4 AS INTEGER)"], "int", simpler=[number])
        if slot in ("raw", "tame"):
            columns = [column for column in scope.columns if (column.is_raw if slot == "raw" else column.is_tame)]
            return self.pick(columns).node if columns else sql("2.5e0", kind="float")
        return self.expression(self.pick(FAMILIES[slot]) if slot in FAMILIES else slot, scope, depth)

    def sortable(self, node: Node) -> Node:
        """A bare literal in ORDER BY or GROUP BY would be a position, or be refused."""
        text = node.parts[0]
        if len(node.parts) == 1 and isinstance(text, str) and re.match(r"[\d'(]|true|false", text):
            return sql("CAST(", node, f" AS {TYPES[node.kind]})", kind=node.kind)
        return node

    def key_expression(self, scope: Scope, kind: str = "") -> Node:
        """Mostly a column with few values."""
        few = [column for column in scope.columns if column.name in ("k", "g", "b")]
        if few and not kind and self.chance(0.45):
            return self.pick(few).node
        present = [column.kind for column in scope.columns if column.kind in KEYS]
        kind = kind or self.pick(present if present and self.chance(0.8) else KEYS)
        return self.sortable(self.expression(kind, scope.plain(), self.pick([0, 0, 1])))

    def sort_key(self, scope: Scope) -> Node:
        return removable(self.key_expression(scope), self.pick(DIRECTIONS))

    def aggregate(self, kind: str, scope: Scope, is_window: bool = False) -> Node:
        """Its arguments name no outer column, which could make it an aggregate of the outer query."""
        scope = replace(scope, outer=[], allows_subqueries=scope.allows_subqueries and self.chance(0.2))
        if scope.key and len(scope.key) == 1 and not is_window and self.chance(0.06):
            name = self.pick(["arg_min", "arg_max", "max_by"])
            return sql(f"{name}(", self.expression(kind, scope, 0), ", ", scope.key[0], ")", kind=kind)
        forms = FORMS[f"aggregate {kind}"]
        if is_window:
            forms = [form for form in forms if "ORDER BY" not in form and not form.startswith("!")]
        if not forms:
            return sql("count(*)", kind="int")
        form = self.pick(forms).lstrip("!").replace("@", "DISTINCT " * self.chance(0.03 if is_window else 0.2))
        parts = self.fill(form, kind, scope, self.pick([0, 0, 1, 2]))
        if self.chance(0.15):
            parts.append(optional(" FILTER (WHERE ", self.expression("bool", scope.plain(), 1), ")"))
        return Node(parts, kind)

    def frame(self, unit: str, near: str, far: str) -> Node:
        bounds = BOUNDS if near else [BOUNDS[0], BOUNDS[3], BOUNDS[6]]
        start = self.draw.randrange(len(bounds) - 1)
        end = self.draw.randrange(max(start, 1), len(bounds))
        text = f" {unit} BETWEEN {bounds[start]} AND {bounds[end]}".format(near=near, far=far)
        exclusion = self.pick(["CURRENT ROW", "GROUP", "TIES"])
        return optional(text, optional(f" EXCLUDE {exclusion}") if self.chance(0.04) else "")

    def window(self, scope: Scope) -> Node:
        """Whatever depends on the order among peers is ordered by the scope's key too."""
        inner = scope.plain()
        keys = [removable(self.key_expression(inner)) for _ in range(self.pick([0, 1, 1, 2]))]
        partition = optional("PARTITION BY ", listed(keys), " ")
        if scope.time:
            partition = sql("PARTITION BY ", listed([scope.time, *keys]), " ")
        order = listed(self.sort_key(inner) for _ in range(self.pick([1, 1, 2])))
        frame: Node | str = ""
        kind = self.pick(OUTPUTS)
        if scope.key and self.chance(0.55):
            order = sql(optional(order, ", "), together(scope.key))
            call = self.positional(kind, inner)
            if self.chance(0.7) and not re.match(r"row_number|ntile|lag|lead", str(call.parts[0])):
                frame = self.frame("ROWS", "1", "2")
        elif self.chance(0.25):
            name = self.pick(["rank", "rank", "dense_rank", "dense_rank", "percent_rank", "cume_dist"])
            call = sql(f"{name}()", kind="int" if name in ("rank", "dense_rank") else "approx")
        else:
            call = self.aggregate(kind, inner, is_window=True)
            if self.chance(0.3):
                return sql(call, " OVER (", partition, ")", kind=call.kind)
            if self.chance(0.4):
                measure = self.pick(list(DISTANCES))
                order = sql(self.key_expression(inner, measure), self.pick(DIRECTIONS))
                frame = self.frame("RANGE", *DISTANCES[measure])
            elif self.chance(0.5):
                frame = self.frame("RANGE", "", "") if self.chance(0.6) else self.frame("GROUPS", "1", "2")
        return sql(call, " OVER (", partition, "ORDER BY ", order, frame, ")", kind=call.kind)

    def positional(self, kind: str, scope: Scope) -> Node:
        if self.chance(0.25):
            return sql(self.pick(["row_number()", "row_number()", "ntile(3)"]), kind="int")
        if self.chance(0.45):
            return self.aggregate(kind, scope, is_window=True)
        name = self.pick(["lag", "lead", "first_value", "last_value", "nth_value"])
        more: Node | str = ", 2" if name == "nth_value" else ""
        value = self.expression(kind, scope, 1)
        if name in ("lag", "lead") and self.chance(0.5):
            default = self.expression(kind, scope, 0) if self.chance(0.5) else None
            more = optional(", ", self.pick(["0", "1", "2", "-1"]), optional(", ", default) if default else "")
            # DuckDB would round the default to the value's type, where Spanwise keeps its digits.
            value = sql("if(true, ", value, ", ", default, ")", kind=kind) if default else value
        nulls = optional(" IGNORE NULLS") if self.chance(0.15) else ""
        return sql(f"{name}(", value, more, nulls, ")", kind=kind)
