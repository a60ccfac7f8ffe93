"""What `Kernel` and `Compiled` share: a call that moves from Python to native code when it repeats."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.api.arguments import Arguments, Parameters
from lanewise.api.byte_order import is_swapped
from lanewise.api.specialisation import Specialisation
from lanewise.runtime.forms import Usage
from lanewise.runtime.interrupts import keeping_interrupts
from lanewise.runtime.llvm import COMPILER_LOCK
from lanewise.runtime.native import NativeExecutor

if TYPE_CHECKING:
    from lanewise.runtime.warm import Dispatcher


class WarmCallable:
    # As a slot, `__call__` belongs to the instance. So a built-in can take its place, with no frame between.
    __slots__ = ("__call__", "__dict__", "__weakref__")

    if TYPE_CHECKING:

        def __call__(self, *arguments: Any, **keywords: Any) -> Any: ...

    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self._dispatcher: Dispatcher | None = None
        self._entries: set[tuple[Specialisation, Usage]] = set()
        self._answer_with(self._slow_call)

    def _answer_with(self, call: Callable[..., Any]) -> None:
        self.__call__ = call  # type: ignore[method-assign]

    def _slow_call(self, /, *positional: Any, **keywords: Any) -> Any:
        arguments = self._parameters.bind(positional, keywords)
        if not arguments.converted:
            return self._run(arguments)
        positional, keywords = arguments.spelling.split(arguments.values)
        return self(*positional, **keywords, **({} if arguments.out is None else {"out": arguments.out}))

    def _run(self, arguments: Arguments) -> Any:
        raise NotImplementedError

    def _warm_up(self, specialisations: Sequence[Specialisation], arguments: Arguments) -> None:
        """Give each a native entry for calls like this one, which has just succeeded."""
        from lanewise.runtime.entry import write_entry  # a first call needs neither
        from lanewise.runtime.warm import Dispatcher

        if any(map(is_swapped, arguments.values)):  # an entry wouldn't refuse a view of its bytes
            return
        out = arguments.out
        out_types = None if out is None else tuple(map(type, out if type(out) is tuple else [out]))
        if not all(issubclass(kind, np.ndarray) for kind in out_types or ()):
            return
        usage = Usage(
            arguments.spelling.form, tuple(map(type, arguments.values)), out_types, type(out) is tuple
        )
        for specialisation in specialisations:
            executor, traced = specialisation.executor, specialisation.traced
            if (specialisation, usage) in self._entries or not isinstance(executor, NativeExecutor):
                continue
            if not usage.suits(traced.structure):
                continue
            with COMPILER_LOCK, keeping_interrupts():
                if self._dispatcher is None:
                    self._dispatcher = Dispatcher(self._slow_call)
                    self._answer_with(self._dispatcher.call)
                self._dispatcher.add(write_entry(usage, specialisation.patterns, traced, executor))
                self._entries.add((specialisation, usage))
