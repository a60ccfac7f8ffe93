"""What one run of a kernel's Python code learns too late, and so tells the next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lanewise.errors import UnsupportedError


class Retrace(BaseException):
    """Ends a run that has just learnt something. No handler of the kernel's may take it."""


class Listed(NamedTuple):
    """Names a list's memory, which holds copies of its arrays."""

    place: Hashable  # where the list moved there
    kinds: Hashable


@dataclass
class Lessons:
    parallel: bool = False  # the target is a GPU, where passes over whole arrays beat a loop of scalar code
    overlapping: bool = False  # inputs may share memory, so all are read as if they were written
    binds: bool = False  # an index from data is bound as a size, though nothing else needs steps
    written: set[Hashable] = field(default_factory=set)  # the keys of inputs
    rebound: set[Hashable] = field(default_factory=set)  # the paths of what is read, and later bound anew
    columns: defaultdict[Hashable, set[Any]] = field(default_factory=lambda: defaultdict(set))  # of lists
    counted: set[Hashable] = field(default_factory=set)  # the lines of loops that change their own lists
    has_choice: bool = False  # something was left to run time that could have been done while tracing
    unrolls: bool = False  # and now isn't, since a later line may have needed it
    size_branches: bool = False  # a branch on a call's sizes is compiled, where there is no call to go by
    unmerged: set[Hashable] = field(default_factory=set)  # joins where a copy can't stand for an array
    # The places where a list mustn't move to memory, and what was refused when it did.
    unlisted: dict[Hashable, UnsupportedError] = field(default_factory=dict)

    def instead_of(self, refusal: UnsupportedError, joins: Iterable[Hashable]) -> BaseException:
        """Another run, if one of them is a list that can yet have a version for each length."""
        places = {join.place for join in joins if isinstance(join, Listed)} - self.unlisted.keys()
        self.unlisted |= dict.fromkeys(places, refusal)
        return Retrace() if places else refusal

    def relent(self) -> bool:
        """After a refusal, whether there is another way to try."""
        is_new, self.unrolls = self.has_choice and not self.unrolls, self.unrolls or self.has_choice
        return is_new
