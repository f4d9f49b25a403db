"""SQL as a tree that can be made smaller without gaining a second right answer.

An edit removes a node or replaces it, wherever it is used. Whatever contains a removed node vanishes with it, up to
the nearest list or optional clause. So removing a table's alias takes its join and every use of its columns along.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass


@dataclass(eq=False, slots=True)
class Node:
    parts: Sequence["Node | str"]
    # The kind of an expression's values, or "query".
    kind: str = ""
    # Set in a list, which lasts while any of its items does.
    separator: str | None = None
    is_optional: bool = False
    is_removable: bool = False
    # Nodes without which this one makes no sense, although it does not show them.
    needs: Sequence["Node"] = ()
    # What may stand in its place.
    simpler: Sequence["Node"] = ()


Edits = Mapping[Node, Node | None]


def sql(*parts: Node | str, kind: str = "") -> Node:
    return Node(parts, kind)


def optional(*parts: Node | str) -> Node:
    return Node(parts, is_optional=True, is_removable=True)


def removable(*parts: Node | str, kind: str = "") -> Node:
    return Node(parts, kind, is_removable=True)


def listed(items: Iterable[Node | str], separator: str = ", ") -> Node:
    return Node(list(items), separator=separator)


def together(items: Iterable[Node]) -> Node:
    """A list that vanishes with any of its items, as a unique key must."""
    return Node([part for item in items for part in (", ", item)][1:])


def render(node: Node, edits: Edits) -> str | None:
    if node in edits:
        replacement = edits[node]
        return render(replacement, edits) if replacement else "" if node.is_optional else None
    texts = [part if isinstance(part, str) else render(part, edits) for part in node.parts]
    if node.separator is not None:
        return node.separator.join(filter(None, texts)) or None
    if None in texts or (edits and any(render(need, edits) is None for need in node.needs)):
        return "" if node.is_optional else None
    return "".join(filter(None, texts))


def walk(node: Node | str, edits: Edits) -> Iterator[Node]:
    """The nodes that still show, parents first."""
    if isinstance(node, str) or not render(node, edits):
        return
    if replacement := edits.get(node):
        yield from walk(replacement, edits)
        return
    yield node
    for part in node.parts:
        yield from walk(part, edits)


def descendants(node: Node) -> Iterator[Node]:
    for part in node.parts:
        if isinstance(part, Node):
            yield part
            yield from descendants(part)


def possible_edits(root: Node, edits: Edits) -> Iterator[tuple[Node, Node | None]]:
    nodes = list(dict.fromkeys(walk(root, edits)))
    for node in nodes:
        if node.is_removable:
            yield node, None
        for simpler in node.simpler:
            yield node, simpler
        if node.kind == "query" and node is not nodes[0]:
            yield nodes[0], node
