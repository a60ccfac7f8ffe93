"""The GGUF example, on a file that the gguf package writes."""

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

import gguf_check
import gguf_formats as formats
import lanewise as lw
from cases import random

rng = np.random.default_rng(11)


def blocks_of(kind, rows=24, columns=512):
    if kind != Type.Q4_K:
        return gguf.quantize(random(rng, np.float32, rows, columns), kind)
    return random(rng, formats.Q4_K, rows, columns // 256).view(np.uint8)  # which gguf can't quantise to


def write_model(path, kinds):
    writer = gguf.GGUFWriter(path, "llama")
    for kind in kinds:
        writer.add_tensor(f"{kind.name}.weight", blocks_of(kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return str(path)


@pytest.mark.parametrize("kind", gguf_check.FORMATS)
def test_each_format_has_ggufs_values_and_multiplies_with_a_dot_instruction(kind):
    block, values, matvec = gguf_check.FORMATS[kind]
    data = blocks_of(kind)
    np.testing.assert_array_equal(values.py_func(data.view(block)), gguf.dequantize(data, kind))
    w, x = lw.constant(data.view(block)), blocks_of(Type.Q8_0)[0].view(formats.Q8_0)
    assert any(name.endswith("dot") for name in matvec.compile(w, x, target="graviton2")._instructions)


def test_it_checks_each_tensor_of_a_file(tmp_path, capsys, monkeypatch):
    assert gguf_check.main([write_model(tmp_path / "all.gguf", [*gguf_check.FORMATS, Type.Q5_0])]) == 0
    assert "3 of 3 agree with gguf. 1 have other types." in capsys.readouterr().out

    right = gguf_check.FORMATS[Type.Q8_0]
    wrong = right._replace(matvec=lambda w, x: right.matvec(w, x) * 1.001)
    monkeypatch.setitem(gguf_check.FORMATS, Type.Q8_0, wrong)
    assert gguf_check.main([write_model(tmp_path / "one.gguf", [Type.Q8_0])]) == 1
    assert "WRONG" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("length", "message"), [(0, "whole GGUF"), (30, "whole GGUF"), (999, "whole GGUF"), (None, "It has Q5_0")]
)
def test_a_file_that_is_cut_short_or_has_none_of_the_formats_is_refused(tmp_path, capsys, length, message):
    path = tmp_path / "model.gguf"
    write_model(path, [Type.Q5_0])
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(SystemExit, match="2"):
        gguf_check.main([str(path)])
    assert message in capsys.readouterr().err
