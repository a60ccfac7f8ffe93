"""The ways in which a call can be spelled. Each gets a native entry of its own."""

from lanewise.frozen import frozen
from lanewise.ir.node import node
from lanewise.trace.structure import Structure


@node
class Default:
    value: object


@node
class Form:
    """One way to spell a call. Places count through the positional arguments, and on through the keywords."""

    positional: int
    keywords: tuple[str, ...]
    sources: tuple[int | Default, ...]  # for each of the kernel's arguments, its place or its default
    out: int | None  # the place of `out=`


@frozen
class Usage:
    """A form, and the Python types that came in it."""

    form: Form
    types: tuple[type, ...]  # one for each source
    out_types: tuple[type, ...] | None  # None without `out=`, or if it is None
    out_is_tuple: bool

    def suits(self, structure: Structure) -> bool:
        """A kernel may give more results at one shape than at another."""
        return self.out_types is None or len(self.out_types) == structure.outs
