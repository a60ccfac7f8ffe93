"""A region's kernels, compiled and chained, with their packed weights."""

import weakref
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
from torch.fx import Node

from lanewise.ir.index import Size
from lanewise.runtime.chain import Chain, Link
from lanewise.runtime.code import Call
from lanewise.runtime.memory import Array, address_of
from lanewise.torch.fusion import Kernel
from lanewise.torch.kernels import Compiler
from lanewise.torch.weights import constant_for, stamp_of

UNREAD = np.empty(0)  # stands for the buffers that packing doesn't touch


@dataclass(frozen=True)
class Words:
    """Where each tensor's address and each size lie among the words of a call. A binding's come after."""

    places: Mapping[Node | Size, int]
    slots: int


@dataclass(frozen=True)
class Binding:
    """The packed buffers for one state of one model's weights."""

    stamps: list[Hashable]
    addresses: list[int]
    owned: tuple[object, ...]


class Variant:
    """Code for the sizes that it `fits`. A region seldom needs a second."""

    def __init__(
        self, kernels: Sequence[Kernel], words: Words, compiler: Compiler, sizes: Mapping[Size, int]
    ) -> None:
        self._parts = [(kernel, compiler.native(kernel.recipe, sizes)) for kernel in kernels]
        self._conditional = [native for _, native in self._parts if native.conditions]
        self._bindings: dict[tuple[int, ...], Binding] = {}
        links, places, later = [], words.places, count(max(words.places.values()) + 1)
        for kernel, native in self._parts:
            module = native.executor.code.module
            buffers = [
                *(places[node] for node in kernel.inputs),
                *islice(later, len(module.inputs) - len(kernel.inputs)),
                *(places[node] for node in kernel.outputs),
                *islice(later, len(module.packed)),
            ]
            links.append(Link(native.executor, buffers, [places[native.meanings[s]] for s in module.sizes]))
        self.chain = Chain(links, words.slots)

    def fits(self, sizes: Mapping[Size, int]) -> bool:
        return all(native.fits(sizes) for native in self._conditional)

    def binding(self, nodes: Sequence[Node], weights: Sequence[Any]) -> Binding:
        """PyTorch runs one graph for all models of one structure, so there may be several."""
        bindings, key, stamps = self._bindings, tuple(map(id, weights)), list(map(stamp_of, weights))
        found = bindings.get(key)
        if found is None or found.stamps != stamps:
            constants = dict(zip(nodes, map(constant_for, weights), strict=True))
            buffers = self._packed(constants)
            forget = partial(bindings.pop, key)  # runs no Python, in which Ctrl-C would be lost
            watchers = [weakref.ref(weight, forget) for weight in weights]
            found = Binding(stamps, list(map(address_of, buffers)), (buffers, constants, watchers))
            bindings[key] = found
        return found

    def _packed(self, constants: Mapping[Node, Any]) -> list[Array]:
        """With the arrays that each kernel captured before its own."""
        buffers: list[Array] = []
        for kernel, native in self._parts:
            module = native.executor.code.module
            passed = [np.asarray(constants.get(node, UNREAD)) for node in kernel.inputs]
            captured = [np.asarray(buffer.data) for buffer in module.inputs[len(passed) :]]
            own = {place: constants[node] for place, node in enumerate(kernel.inputs) if node in constants}
            call = Call(
                [*passed, *captured], [UNREAD] * len(kernel.outputs), dict.fromkeys(module.sizes, 0), own
            )
            buffers += [*captured, *native.executor.packed_for(call)]
        return buffers
