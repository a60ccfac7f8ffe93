"""A static linker just big enough for our own objects, so that emulation needs no toolchain."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.errors import TargetError

PAGE = 0x10000  # the largest page of any host or guest
HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
PROGRAM_HEADER = struct.Struct("<IIQQQQQQ")
SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
SYMBOL = struct.Struct("<IBBHQQ")
RELOCATION = struct.Struct("<QIIq")

SHT_SYMTAB, SHT_RELA, SHT_NOBITS = 2, 4, 8
SHF_ALLOC = 2
STB_LOCAL = 0
ET_EXEC, PT_LOAD = 2, 1
MACHINES = {"x86_64": 62, "aarch64": 183}


class Relocation(NamedTuple):
    """Puts `width` bits of an address, from bit `shift` up, at bit `place` of a word of `size` bytes."""

    relative: bool
    shift: int
    width: int
    place: int = 0
    size: int = 4


ADR_PREL_PG_HI21 = 275  # counts in 4 KiB pages, and splits its field in two
RELOCATIONS = {
    1: Relocation(False, 0, 64, size=8),  # R_X86_64_64
    2: Relocation(True, 0, 32),  # R_X86_64_PC32
    4: Relocation(True, 0, 32),  # R_X86_64_PLT32
    257: Relocation(False, 0, 64, size=8),  # R_AARCH64_ABS64
    261: Relocation(True, 0, 32),  # R_AARCH64_PREL32
    277: Relocation(False, 0, 12, 10),  # R_AARCH64_ADD_ABS_LO12_NC
    278: Relocation(False, 0, 12, 10),  # R_AARCH64_LDST8_ABS_LO12_NC
    282: Relocation(True, 2, 26),  # R_AARCH64_JUMP26
    283: Relocation(True, 2, 26),  # R_AARCH64_CALL26
    284: Relocation(False, 1, 11, 10),  # R_AARCH64_LDST16_ABS_LO12_NC
    285: Relocation(False, 2, 10, 10),  # R_AARCH64_LDST32_ABS_LO12_NC
    286: Relocation(False, 3, 9, 10),  # R_AARCH64_LDST64_ABS_LO12_NC
    299: Relocation(False, 4, 8, 10),  # R_AARCH64_LDST128_ABS_LO12_NC
}


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Symbol(NamedTuple):
    name: str
    is_global: bool
    section: int  # 0 if it is undefined
    value: int


@dataclass(frozen=True)
class Image:
    code: bytes
    symbols: Mapping[str, int]


class _Object:
    """A relocatable file, whose sections are appended to `image`."""

    def __init__(self, data: bytes, image: bytearray) -> None:
        self.data = data
        *_, table, _, _, _, _, entry_size, count, _ = HEADER.unpack_from(data)
        self.sections = [
            Section(*SECTION_HEADER.unpack_from(data, table + n * entry_size)) for n in range(count)
        ]
        self.symbols = list(self._symbols())
        self.starts: dict[int, int] = {}
        for number, section in enumerate(self.sections):
            if section.flags & SHF_ALLOC:
                image += bytes(-len(image) % max(section.alignment, 1))
                self.starts[number] = len(image)
                image += bytes(section.size) if section.kind == SHT_NOBITS else self.contents(section)

    def contents(self, section: Section) -> bytes:
        return self.data[section.offset : section.offset + section.size]

    def _symbols(self) -> Iterator[Symbol]:
        table = next(section for section in self.sections if section.kind == SHT_SYMTAB)
        names = self.contents(self.sections[table.link])
        for name, info, _, section, value, _ in SYMBOL.iter_unpack(self.contents(table)):
            yield Symbol(names[name : names.index(0, name)].decode(), info >> 4 != STB_LOCAL, section, value)

    def offset(self, symbol: Symbol) -> int:
        return self.starts[symbol.section] + symbol.value

    def relocations(self) -> Iterator[tuple[int, int, Symbol, int]]:
        """The offset in the image, the kind, the symbol and the addend of each."""
        for section in self.sections:
            if section.kind == SHT_RELA and section.info in self.starts:
                for offset, kind, symbol, addend in RELOCATION.iter_unpack(self.contents(section)):
                    yield self.starts[section.info] + offset, kind, self.symbols[symbol], addend


def link(files: Sequence[bytes], base: int) -> Image:
    """One read-only image that runs at the address `base`."""
    image = bytearray()
    objects = [_Object(data, image) for data in files]
    symbols = {
        symbol.name: base + each.offset(symbol)
        for each in objects
        for symbol in each.symbols
        if symbol.is_global and symbol.section
    }
    for each in objects:
        for offset, kind, symbol, addend in each.relocations():
            if not symbol.section and symbol.name not in symbols:
                raise TargetError(f"The code can't be emulated: it calls {symbol.name}, from a C library.")
            address = base + each.offset(symbol) if symbol.section else symbols[symbol.name]
            size, bits = _field(kind, address + addend, base + offset)
            word = int.from_bytes(image[offset : offset + size], "little") | bits
            image[offset : offset + size] = word.to_bytes(size, "little")
    return Image(bytes(image), symbols)


def _field(kind: int, address: int, here: int) -> tuple[int, int]:
    """The size of the word to patch, and the bits to set in it."""
    if kind == ADR_PREL_PG_HI21:
        pages = ((address >> 12) - (here >> 12)) % 2**21
        return 4, (pages & 3) << 29 | (pages >> 2) << 5
    if kind not in RELOCATIONS:
        raise TargetError(f"The code can't be emulated: it has a relocation of type {kind}.")
    relative, shift, width, place, size = RELOCATIONS[kind]
    return size, ((address - here if relative else address) >> shift) % 2**width << place


class Segment(NamedTuple):
    offset: int  # in the file, and from the base address
    size: int
    permissions: int


READ, READ_WRITE, READ_EXECUTE = 4, 6, 5


def executable_headers(arch: str, base: int, entry: int, segments: Sequence[Segment]) -> bytes:
    """The start of a file that is mapped at `base`, all but the gaps between its segments."""
    identity = b"\x7fELF\x02\x01\x01"  # 64 bits, little-endian, version 1
    sizes = HEADER.size, PROGRAM_HEADER.size, len(segments), 0, 0, 0
    header = HEADER.pack(identity, ET_EXEC, MACHINES[arch], 1, entry, HEADER.size, 0, 0, *sizes)
    return header + b"".join(
        PROGRAM_HEADER.pack(PT_LOAD, permissions, offset, base + offset, base + offset, size, size, PAGE)
        for offset, size, permissions in segments
    )
