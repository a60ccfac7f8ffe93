"""A program with calls in place of its pieces."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from lanewise.alike.forms import Operand, Piece, whole
from lanewise.alike.routines import Copy, Use, outlined
from lanewise.alike.timeline import Item, Timeline
from lanewise.ir.expr import Buffer, Read, Tensor, byte_offset, bytes_of
from lanewise.ir.index import Index
from lanewise.ir.program import Program
from lanewise.ir.steps import Bind, Call, Calls, Land, Reserve, Routine, Update


def with_calls(
    timeline: Timeline,
    groups: Sequence[Sequence[Piece]],
    refine: Callable[[Program], Program],
    destinations: Mapping[Tensor, Buffer] | None = None,
) -> Program:
    """Each group gets a routine, which goes through `refine`. A piece's result may have a destination."""
    starts = {piece.span.start: piece for group in groups for piece in group}
    order: list[Item | Piece] = []
    place = 0
    while place < len(timeline.items):
        order.append(starts.get(place) or timeline.items[place])
        place = starts[place].span.stop if place in starts else place + 1

    read = set(timeline.program.results)  # by what stays in the caller
    last_call: dict[Tensor, Piece] = {}
    for each in reversed(order):
        if isinstance(each, Piece):
            for operand in each.operands:
                if isinstance(operand, Tensor):
                    last_call.setdefault(operand, each)
        elif not isinstance(each, Tensor) or each in read or each in last_call:
            read.update(timeline.sources[each])

    calls: dict[Piece, tuple[Routine, Use]] = {}
    for group in groups:
        program, uses = outlined(group, read.union(last_call))
        sources = (item.source for item in timeline.items[group[0].span.start :] if isinstance(item, Tensor))
        routine = Routine(refine(program), next(sources, ""))
        calls |= {piece: (routine, use) for piece, use in zip(group, uses, strict=True)}

    caller = _Caller(timeline, read, last_call, destinations or {})
    for each in order:
        if isinstance(each, Piece):
            caller.call(each, *calls[each])
        else:
            caller.add(each)
    caller.finish_calls()
    results = tuple(caller.tensors.get(result, result) for result in timeline.program.results)
    return replace(timeline.program, steps=tuple(caller.steps), results=results)


class _Caller(Copy):
    """Tensors that only pass from call to call take turns in a few buffers."""

    def __init__(
        self,
        timeline: Timeline,
        read: set[Tensor],
        last_call: Mapping[Tensor, Piece],
        destinations: Mapping[Tensor, Buffer],
    ) -> None:
        super().__init__()
        self._timeline, self._read, self._last_call = timeline, read, last_call
        self._homes: dict[Operand, Buffer] = dict(destinations.items())
        self._lent: dict[Buffer, Index] = {}  # since the last join, so that no loop can come back for them
        self._free: defaultdict[Index, list[Buffer]] = defaultdict(list)
        self._calls: list[Call] = []  # they will be one step, after all the room for them is reserved
        self._to_load: list[tuple[Tensor, Buffer]] = []

    def add(self, item: Item) -> None:
        if isinstance(item, Tensor) and item not in self._read and item not in self._last_call:
            return
        self.finish_calls()
        if isinstance(item, Land | Bind):
            self._lent.clear()
            self._free.clear()
        super().add(item)
        if isinstance(item, Tensor) and item in self._last_call:
            self.steps.append(Update(self._element(item, self._house(item)), self.tensors[item]))

    def call(self, piece: Piece, routine: Routine, use: Use) -> None:
        for reserve in piece.hoisted:
            super().add(reserve)
        inputs = tuple((self._buffer(operand), start) for operand, start in use.operands)
        outputs = tuple(self._homes.get(result) or self._house(result) for result in use.results)
        sizes = tuple(size.index for size in piece.sizes)
        self._calls.append(Call(routine, inputs, outputs, sizes, tuple(piece.messages)))
        self._to_load += [each for each in zip(use.results, outputs, strict=True) if each[0] in self._read]
        for tensor in (*piece.operands, *use.results):
            is_last = isinstance(tensor, Tensor) and self._last_call.get(tensor, piece) is piece
            if is_last and (home := self._homes[tensor]) in self._lent:
                self._free[self._lent.pop(home)].append(home)

    def finish_calls(self) -> None:
        if self._calls:
            self.steps.append(Calls(tuple(self._calls)))
        for result, buffer in self._to_load:
            self.tensors[result] = replace(result, body=self._element(result, buffer))
        self._calls, self._to_load = [], []

    def _buffer(self, operand: Operand) -> Buffer:
        return operand if isinstance(operand, Buffer) else self._homes[operand]

    def _house(self, tensor: Tensor) -> Buffer:
        size = bytes_of(tensor)
        is_read = tensor in self._read
        if self._free[size] and not is_read:
            home = self._free[size].pop()
        else:
            has_range = is_read and tensor.dtype.kind in "iu"
            home = Buffer("passed", bounds=self._timeline.value_range(tensor.body) if has_range else None)
            self.steps.append(Reserve(home, size))
        if not is_read:
            self._lent[home] = size
        self._homes[tensor] = home
        return home

    def _element(self, tensor: Tensor, buffer: Buffer) -> Read:
        return Read(buffer, byte_offset(whole(tensor)), tensor.dtype)
