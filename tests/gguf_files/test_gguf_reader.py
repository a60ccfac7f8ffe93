"""Reading GGUF files: whole ones as the gguf package does, and a clear error for any other."""

import struct

import gguf
import numpy as np
import pytest

from gguf_models import Type, random_blocks, written
from lanewise.gguf import GgufError, load
from lanewise.runtime.constant import is_immutable, mapping_of

TENSORS = {
    "a.weight": (random_blocks(Type.Q4_K, 3, 256), Type.Q4_K),
    "größe": np.arange(6, dtype=np.float16).reshape(2, 3),
    "indices": np.arange(24, dtype=np.int32).reshape(1, 2, 3, 4),
    "last": np.ones(8, np.float32),
}


def fill(writer):
    for kind in [
        "uint8",
        "int8",
        "uint16",
        "int16",
        "uint32",
        "int32",
        "uint64",
        "int64",
        "float32",
        "float64",
    ]:
        getattr(writer, f"add_{kind}")(kind, 100)
    writer.add_bool("yes", True)
    writer.add_string("template", "{{ é }}\r\n")
    writer.add_array("tokens", ["a", "", "日本"])
    writer.add_array("scores", [0.5, -1.25])


@pytest.mark.parametrize("alignment", [None, 8, 256])
def test_it_agrees_with_the_packages_reader(tmp_path, alignment):
    def aligned(writer):
        fill(writer)
        if alignment:
            writer.add_custom_alignment(alignment)

    path = written(tmp_path / "model.gguf", TENSORS, aligned)
    (metadata, tensors), reader = load(str(path)), gguf.GGUFReader(path)
    assert metadata == {
        key: each.contents() for key, each in reader.fields.items() if not key.startswith("GGUF.")
    }
    assert list(tensors) == [each.name for each in reader.tensors]
    for each in reader.tensors:
        ours = np.asarray(tensors[each.name])
        np.testing.assert_array_equal(ours.view(each.data.dtype), each.data, strict=True)
        assert is_immutable(ours)
        assert not ours.flags.owndata


def test_only_small_tensors_are_copied_and_not_too_many(tmp_path, monkeypatch):
    tensors = {"gain": np.ones(8192, np.float32), "matrix": np.ones((256, 256), np.float32)}
    path = written(tmp_path / "model.gguf", tensors, fill)
    assert [name for name, each in load(path).tensors.items() if mapping_of(each)] == ["matrix"]
    monkeypatch.setattr("lanewise.gguf.model.MOST_COPIED", 1000)
    assert all(map(mapping_of, load(path).tensors.values()))


def parts(folder):
    written(folder / "a model.gguf", TENSORS, fill, split_max_tensors=2, small_first_shard=True)
    return sorted(folder.iterdir())


def test_any_part_of_a_split_model_gives_the_whole(tmp_path):
    paths = parts(tmp_path)
    assert len(paths) == 3
    for path in paths:
        metadata, tensors = load(path)
        assert (metadata["tokens"], metadata["split.no"], list(tensors)) == (
            ["a", "", "日本"],
            0,
            list(TENSORS),
        )
        np.testing.assert_array_equal(tensors["indices"], TENSORS["indices"])


def test_a_part_that_is_missing_misplaced_or_renamed_is_named(tmp_path):
    first, second, third = parts(tmp_path)
    second.unlink()
    with pytest.raises(GgufError, match=f"{second.name} is missing"):
        load(first)
    second.write_bytes(third.read_bytes())
    with pytest.raises(GgufError, match="isn't part 2"):
        load(first)
    with pytest.raises(GgufError, match="one of 3 parts"):
        load(first.rename(tmp_path / "model.gguf"))


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    whole = written(tmp_path / "model.gguf", TENSORS, fill).read_bytes()
    for length in range(len(whole)):
        (path := tmp_path / f"{length}.gguf").write_bytes(whole[:length])
        with pytest.raises(GgufError, match="cut short" if length >= 4 else "isn't a GGUF"):
            load(path)


def test_damage_gives_a_model_or_a_clear_error(tmp_path):
    whole, rng, refused = (
        written(tmp_path / "model.gguf", TENSORS, fill).read_bytes(),
        np.random.default_rng(0),
        0,
    )
    for number in range(1500):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(4, 700, 2)] = rng.choice([0, 1, 9, 128, 255], 2)
        (path := tmp_path / f"{number}.gguf").write_bytes(damaged)
        try:
            load(path)
        except GgufError:
            refused += 1
    assert 500 < refused < 1500


def header(tensors=0, entries=0, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, entries)


def text(value):
    return struct.pack("<Q", len(value)) + value


def one_tensor(kind, *shape):
    return (
        header(1) + text(b"w") + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, 0) + bytes(999)
    )


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"version https://git-lfs", "isn't a GGUF file: it starts with b'version '"),
        (header(version=1), "version 1"),
        (header(version=3 << 24), "big-endian"),
        (header(tensors=1 << 60), "claims 1,152,921,504,606,846,976 tensors"),
        (header(entries=1) + struct.pack("<Q", 2**64 - 1), "cut short"),
        (header(entries=1) + text(b"k") + struct.pack("<IIQ", 9, 8, 1 << 40), "values in an array"),
        (header(entries=1) + text(b"k") + struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 99, "nest over"),
        (header(entries=1) + text(b"k") + struct.pack("<I", 77), "unknown type 77"),
        (header(entries=2) + (text(b"k") + struct.pack("<IB", 0, 1)) * 2, "'k' twice"),
        (header(entries=1) + text(b"general.alignment") + struct.pack("<II", 4, 0), "power of two"),
        (one_tensor(0, 1 << 62, 1 << 62), "claims the shape"),
        (one_tensor(0, 0, 1 << 63), "claims the shape"),
        (one_tensor(0, 1, 1, 1, 1, 1), "5 axes"),
        (one_tensor(2, 33), "Q4_0 has blocks of 32"),
        (one_tensor(999, 32), "type 999"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_foreign_or_absurd_file_says_what_is_wrong(tmp_path, contents, message):
    (path := tmp_path / "model.gguf").write_bytes(contents)
    with pytest.raises(GgufError, match=f"model.gguf: .*{message}"):
        load(path)


def test_a_token_that_is_not_utf_8_keeps_its_bytes(tmp_path):
    (path := tmp_path / "model.gguf").write_bytes(
        header(entries=1) + text(b"k") + struct.pack("<I", 8) + text(b"\xe6a")
    )
    assert load(path).metadata["k"].encode("utf-8", "surrogateescape") == b"\xe6a"


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(GgufError, match="isn't a file"):
        load(tmp_path)
