"""What a program does besides computing: it writes memory, sets sizes, checks and jumps.

Steps run in order. Tensors stay pure, and each means what it would if it were computed where it was made:
after the steps that are older than it, and before the younger. A tensor that reads no memory that the program
writes means the same anywhere, while its locals keep their values.

Jumps go forward, or back to the label that starts a loop, and a loop is entered only at that label.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from lanewise.ir.expr import Buffer, Read, Tensor
from lanewise.ir.index import Index, Local
from lanewise.ir.node import Numbered, lazy, node

if TYPE_CHECKING:
    from lanewise.ir.program import Program


class Step(Numbered):
    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """Those whose values it takes."""
        return ()


@node
class Check(Step):
    """Stops the program if `failed`, a bool with no axes, is true."""

    failed: Tensor
    message: str

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self.failed,)


@node
class Raise(Step):
    """Stops the program."""

    message: str


@node
class Reserve(Step):
    """From here on, the program's own `buffer` has room for `size` bytes. What it held stays."""

    buffer: Buffer
    size: Index


@node
class Update(Step):
    """Stores each element of `value` at `target`, whose offset is over the same axes and takes no data.

    All of `value` is read before anything is written, and no two elements have one target.
    """

    target: Read
    value: Tensor

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self.value,)


@node
class Bind(Step):
    """Sets each size to its value, an int64 with no axes. All are read before any is set."""

    sizes: tuple[Local, ...]
    values: tuple[Tensor, ...]

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.values


@node
class Label:
    source: str = ""  # the user's line, if a loop starts here


@node
class Land(Step):
    """Where jumps to `label` go. The step before leads here too, unless it is a `Raise` or always jumps."""

    label: Label


@node
class Jump(Step):
    """Goes to `label` if `when`, a bool with no axes, is true or missing."""

    label: Label
    when: Tensor | None = None

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return () if self.when is None else (self.when,)


@node
class Routine:
    """A program that is compiled once, however often it is called. Its messages count from "0"."""

    program: Program
    source: str  # the user's line where its first use starts

    @lazy
    def written(self) -> tuple[int, ...]:
        """Places among its inputs."""
        return tuple(map(self.program.inputs.index, self.program.written))


@node
class Call:
    routine: Routine
    inputs: tuple[tuple[Buffer, Index], ...]  # each of the routine's starts that many bytes into a buffer
    outputs: tuple[Buffer, ...]  # they have room for its results, and are none of the inputs
    sizes: tuple[Index, ...]
    messages: tuple[str, ...]  # what the routine's stand for

    @property
    def written(self) -> tuple[Buffer, ...]:
        return *self.outputs, *(self.inputs[place][0] for place in self.routine.written)


@node
class Calls(Step):
    """Runs routines on memory, in turn. Tracing makes none: `alike` puts them in place of repeated code."""

    calls: tuple[Call, ...]

    @lazy
    def buffers(self) -> tuple[Buffer, ...]:
        named = ((*(buffer for buffer, _ in call.inputs), *call.outputs) for call in self.calls)
        return tuple(dict.fromkeys(buffer for buffers in named for buffer in buffers))

    @lazy
    def written(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(buffer for call in self.calls for buffer in call.written))
