"""Calling a compiled region with PyTorch's tensors."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import accumulate
from typing import Any

import torch
from torch.fx import Node

from lanewise.api.dlpack import require_storage
from lanewise.errors import BoundsError
from lanewise.ir.index import Size
from lanewise.runtime.context import context_for
from lanewise.runtime.cores import MAX_THREADS
from lanewise.runtime.memory import ALIGNMENT
from lanewise.torch.fusion import Kernel
from lanewise.torch.kernels import Compiler
from lanewise.torch.memory import slots_for
from lanewise.torch.tensors import TORCH_DTYPES, Symbols, evaluated, value_of
from lanewise.torch.variant import Variant, Words

REMEMBERED_SIZES = 64

_context_for = cache(context_for)


@dataclass(frozen=True)
class Sized:
    """All that follows from the run-time sizes of a call."""

    variant: Variant
    offsets: list[int]  # of the slots
    scratch_bytes: int
    strides: list[tuple[int, ...]]  # of the inputs
    outputs: list[tuple[tuple[int, ...], tuple[int, ...], Any]]  # shape, strides and dtype


class Runner:
    """It is called with the values of `arguments`: tensors and then sizes. It gives those of `results`."""

    def __init__(
        self, kernels: Sequence[Kernel], leaving: Collection[Node], symbols: Symbols, compiler: Compiler
    ) -> None:
        made = dict.fromkeys(node for kernel in kernels for node in kernel.outputs)
        read = {
            node: given
            for kernel in kernels
            for node, given in zip(kernel.inputs, kernel.recipe.inputs, strict=True)
            if node not in made
        }
        self._weights = [node for node in read if read[node].constant]
        tensors = [*self._weights, *(node for node in read if not read[node].constant)]
        self.arguments = [*tensors, *symbols.nodes.values()]
        self.results = [node for node in made if node in leaving]

        self.kernels, self._compiler, self._sizes = kernels, compiler, list(symbols.nodes)
        self._inputs = [read[node].layout for node in tensors]
        self._outputs = [symbols.layout(value_of(node)) for node in self.results]
        self._slots = slots_for(kernels, leaving, symbols)
        words: list[Sequence[Node | Size]] = [slot.nodes for slot in self._slots]
        words += [[item] for items in (tensors, self.results, self._sizes) for item in items]
        places = {item: place for place, items in enumerate(words) for item in items}
        self._words = Words(places, len(self._slots))
        self._variants: list[Variant] = []
        self._sized = lru_cache(REMEMBERED_SIZES)(self._size)
        self._sized(tuple(symbols.hints.values()))

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        count = len(self._inputs)
        sized = self._sized(values := tuple(arguments[count:]))
        tensors = list(map(_in_memory, arguments, sized.strides))
        binding = sized.variant.binding(self._weights, tensors[: len(self._weights)])
        results = [
            torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
            for shape, strides, dtype in sized.outputs
        ]
        addresses = map(torch.Tensor.data_ptr, (*tensors, *results))
        words = [*sized.offsets, *addresses, *values, *binding.addresses]
        try:
            sized.variant.chain.run(
                words, sized.scratch_bytes, _context_for(min(torch.get_num_threads(), MAX_THREADS))
            )
        except BoundsError as error:
            raise BoundsError(str(error).partition("\n")[0]) from None  # the line that it quotes is ours
        return results

    def _size(self, values: tuple[int, ...]) -> Sized:
        sizes = dict(zip(self._sizes, values, strict=True))
        now = cache(partial(evaluated, sizes=sizes))
        *offsets, end = accumulate((max(now(tuple(slot.sizes))) for slot in self._slots), initial=0)
        strides = [now(layout.strides) for layout in self._inputs]
        outputs = [(now(o.shape), now(o.strides), TORCH_DTYPES[o.dtype]) for o in self._outputs]
        return Sized(self._variant(sizes), offsets, end + ALIGNMENT, strides, outputs)

    def _variant(self, sizes: dict[Size, int]) -> Variant:
        for variant in self._variants:
            if variant.fits(sizes):
                return variant
        variant = Variant(self.kernels, self._words, self._compiler, sizes)
        self._variants.append(variant)
        return variant


def _in_memory(tensor: Any, strides: tuple[int, ...]) -> Any:
    """A tensor's stand-in may have promised strides that it lacks, or memory where it is lazily zero."""
    is_lazy = tensor._is_zerotensor() or tensor.is_neg()
    if not is_lazy:
        require_storage(tensor, "A tensor")
        if tensor.stride() == strides or all(
            size <= 1 or own == wanted
            for size, own, wanted in zip(tensor.shape, tensor.stride(), strides, strict=True)
        ):
            return tensor
    copy = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device="cpu")
    distinct = tuple(slice(None if stride else 1) for stride in strides)  # an expanded axis has one element
    copy[distinct] = tensor[distinct]
    return copy
