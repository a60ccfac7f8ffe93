"""What one run of a kernel's Python code learns too late, and so tells the next."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field


class Retrace(BaseException):
    """Ends a run that has just learnt something. No handler of the kernel's may take it."""


@dataclass
class Lessons:
    branches: bool = True  # the target has loops and branches, so they needn't be unrolled or refused
    overlapping: bool = False  # inputs may share memory, so all are read as if they were written
    binds: bool = False  # an index from data is bound as a size, though nothing else needs steps
    written: set[Hashable] = field(default_factory=set)  # the keys of inputs
    rebound: set[Hashable] = field(default_factory=set)  # the paths of what is read, and later bound anew
    unmerged: set[Hashable] = field(default_factory=set)  # joins where a copy can't stand for an array
