"""Trees of arrays: tuples, lists, dicts, named tuples, dataclasses and plain objects, nested.

Their order is that of positions, of a dict's entries, and of an object's slots and then its `__dict__`.
"""

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from lanewise.api.spec import Spec
from lanewise.trace.watch.captures import is_array
from lanewise.trace.watch.libraries import is_plain_object
from lanewise.trace.watch.objects import slots_of


class Leaf(NamedTuple):
    label: str  # as in `params['layers'][0].w`
    value: Any
    in_object: bool  # an attribute leads to it


class _Branch(NamedTuple):
    step: str
    key: Any
    child: Any
    is_attribute: bool


def is_leaf(value: object) -> bool:
    return is_array(value) or isinstance(value, Spec) or hasattr(type(value), "__dlpack__")


def leaves(tree: Any, label: str = "", is_wanted: Callable[[Any], bool] = is_leaf) -> list[Leaf]:
    """One for each position, but a cycle is followed only once."""
    found: list[Leaf] = []

    def note(leaf: Leaf) -> Any:
        found.append(leaf)
        return leaf.value

    _Walk(note, is_wanted, copies=False).visit(Leaf(label, tree, in_object=False))
    return found


def mapped(
    tree: Any,
    function: Callable[[Leaf], Any],
    label: str = "",
    is_wanted: Callable[[Any], bool] = is_leaf,
    *,
    keeps_sharing: bool = False,
) -> Any:
    """With `function`'s results for its leaves. Only the nodes that lead to a new leaf are copied."""
    if not leaves(tree, label, is_wanted):
        return tree
    walk = _Walk(function, is_wanted, copies=True, keeps_sharing=keeps_sharing)
    return walk.visit(Leaf(label, tree, in_object=False))


class _Walk:
    def __init__(
        self,
        function: Callable[[Leaf], Any],
        is_wanted: Callable[[Any], bool],
        *,
        copies: bool,
        keeps_sharing: bool = False,
    ) -> None:
        self._function, self._is_wanted = function, is_wanted
        self._copies, self._keeps_sharing = copies, keeps_sharing
        self._open: dict[int, Any] = {}  # what is being visited, with its copy if a cycle has asked for one
        self._done: dict[int, Any] = {}
        self._leaves = self._cycles = 0

    def visit(self, at: Leaf) -> Any:
        key = id(at.value)
        if key in self._done:
            return self._done[key]
        if key in self._open and not isinstance(at.value, tuple):
            self._cycles += 1
            if self._open[key] is at.value and self._copies:
                self._open[key] = copy.copy(at.value)
            return self._open[key]
        count, cycles = self._leaves, self._cycles
        if self._is_wanted(at.value):
            self._leaves += 1
            made = self._function(at)
        else:
            made = self._node(at)
        if self._keeps_sharing or self._leaves == count or self._cycles != cycles:
            self._done[key] = made
        return made

    def _node(self, at: Leaf) -> Any:
        node, branches = at.value, list(_branches(at.value))
        self._open[id(node)] = node
        children = [
            self.visit(Leaf(at.label + each.step, each.child, at.in_object or each.is_attribute))
            for each in branches
        ]
        made = self._open.pop(id(node), node)
        if all(new is each.child for new, each in zip(children, branches, strict=True)):
            return made
        if isinstance(node, tuple):
            made = tuple.__new__(type(node), children[: len(node)])
        elif made is node:
            made = copy.copy(node)
        for each, new in zip(branches, children, strict=True):
            if each.is_attribute:
                object.__setattr__(made, each.key, new)
            elif not isinstance(node, tuple):
                made[each.key] = new
        return made


def _branches(node: Any) -> Iterator[_Branch]:
    if isinstance(node, dict):
        yield from (_Branch(f"[{key!r}]", key, child, False) for key, child in node.items())
    elif isinstance(node, tuple | list):
        names = getattr(node, "_fields", None)
        for place, child in enumerate(node):
            yield _Branch(f".{names[place]}" if names else f"[{place}]", place, child, False)
    if is_plain_object(node):
        own = getattr(node, "__dict__", {})
        slots = {name: getattr(node, name) for name in slots_of(type(node)) if hasattr(node, name)}
        for name, child in (*slots.items(), *(() if own is node else own.items())):
            yield _Branch(f".{name}", name, child, True)
