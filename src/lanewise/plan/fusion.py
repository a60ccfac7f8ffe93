"""The fuser, for CPUs, GPUs and PyTorch's graphs. Each says what a group is, and what may join one."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Item = TypeVar("Item")
Group = TypeVar("Group")


def fuse(
    items: Iterable[Item],
    needs: Callable[[Item], Iterable[Hashable]],
    offers: Callable[[Item], Iterable[Hashable]],
    start: Callable[[Item], Group],
    join: Callable[[Group, Item, bool], bool],
) -> list[Group]:
    """An item joins the latest group that offers what it needs, so the groups stay in a valid order.

    Forwards an item needs its operands, and backwards its readers. `join` is told if one group has all.
    """
    groups: list[Group] = []
    places: dict[Hashable, set[int]] = {}
    for item in items:
        found = set[int]().union(*(places.get(key, ()) for key in needs(item)))
        if not found or not join(groups[place := max(found)], item, len(found) == 1):
            place = len(groups)
            groups.append(start(item))
        for key in offers(item):
            places.setdefault(key, set()).add(place)
    return groups
