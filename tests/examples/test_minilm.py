"""The MiniLM example, with the real weights. The first run downloads them."""

import io
import json
import sys

import numpy as np
import pytest

import minilm
import minilm_reference


@pytest.fixture(scope="module")
def encoder():
    return minilm.Encoder()


@pytest.fixture
def search(encoder, monkeypatch, capsys):
    monkeypatch.setattr(minilm, "Encoder", lambda: encoder)

    def run(*arguments):
        return minilm.main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run


def test_embeddings_are_close_to_the_float32_models(encoder):
    sentences = [line.text for line in minilm.read_lines(minilm.SAMPLE)]
    assert len(set(sentences)) >= 100
    texts, weights = minilm.tokenize([*sentences, " ".join(sentences)]), minilm.load_weights()
    assert len(texts[-1]) == minilm.MAX_TOKENS
    expected = np.array([minilm_reference.embedding(weights, ids) for ids in texts])
    cosines = np.vecdot(encoder.encode(texts), expected)
    assert cosines.mean() >= 0.99
    assert cosines.min() >= 0.95


def test_padding_does_not_reach_an_embedding(encoder):
    ids, mask = minilm.padded(minilm.tokenize(["Thanks!", "The ferry doesn't sail in winter."]))
    np.testing.assert_array_equal(encoder(ids, mask), encoder(np.where(mask, ids, 2000), mask))


def test_search_finds_lines_by_meaning(search):
    status, out, _ = search(minilm.SAMPLE, "a leaking faucet", "monetary policy", "--top", 2, "--json")
    faucet, policy = (result["matches"] for result in json.loads(out))
    assert status == 0
    assert len(faucet) == len(policy) == 2
    assert faucet[0]["text"] == "The kitchen tap has been dripping for a week."
    assert any("interest rates" in match["text"] for match in policy)


def test_lines_keep_their_numbers_and_their_text(search, tmp_path):
    file = tmp_path / "notes.txt"
    file.write_bytes(
        "\ufeff\x1b[1;32mShopping\x1b[0m\r\n\r\n  \r\nFeed the [bold]cat[/] [SEP] café\r\n".encode()
    )
    status, out, _ = search(file, "pets")
    assert status == 0
    assert [line.split(maxsplit=3)[2:] for line in out.splitlines()[2:]] == [
        ["4", "Feed the [bold]cat[/] [SEP] café"],
        ["1", "Shopping"],
    ]


def test_a_terminal_that_is_not_utf8_gets_escapes(search, tmp_path, monkeypatch):
    file, terminal = tmp_path / "notes.txt", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    file.write_bytes("café".encode())
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal)
        assert search(file, "caf\udcc3\udca9")[0] == 0  # as Python passes "café" in that locale
    assert terminal.buffer.getvalue().split() == [rb"caf\xe9", b"1.00", b"line", b"1", rb"caf\xe9"]


def test_a_line_too_long_for_the_model_is_reported(search, tmp_path):
    file = tmp_path / "long.txt"
    file.write_text("short\n" + "word " * 1000)
    status, _, err = search(file, "word")
    assert status == 0
    assert "line 2" in err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"\n \n", "no text"),
        ("one\ncafé".encode("cp1252"), "line 2: this isn't UTF-8"),
        ("one".encode("utf-16"), "Save the file as UTF-8"),
        ("one".encode("utf-16-le"), "Save the file as UTF-8"),
    ],
)
def test_a_file_that_cannot_be_searched_is_refused(tmp_path, capsys, content, message):
    file = tmp_path / "notes.txt"
    if content is not None:
        file.write_bytes(content)
    assert minilm.main([str(file), "anything"]) == 2
    assert message in capsys.readouterr().err
