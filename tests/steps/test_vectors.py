import gzip

import numpy as np
import pytest

import textprep as tp

VOCAB = tp.Vocab(["<pad>", "tea", ". . .", "a\u2028\xa0b", "7"])
LINES = ["7 1 2", "cocoa 0 0", ". . . 3 4", "tea -0.5 1e-2", "a\u2028\xa0b 5 6", "tea 9 9"]
GLOVE = "\n".join(LINES).encode() + b"\n\xff 7 7\n"
FASTTEXT = b"7 2\n" + GLOVE.replace(b"\n", b" \n")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", GLOVE),
        ("windows.txt", b"\xef\xbb\xbf" + GLOVE.replace(b"\n", b"\r\n")),
        ("fasttext.vec", FASTTEXT),
        ("fasttext.vec.gz", gzip.compress(FASTTEXT)),
    ],
    ids=["glove", "windows", "fasttext", "gzipped"],
)
def test_each_token_gets_its_first_vector(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    matrix, found = tp.load_vectors(tmp_path / name, VOCAB)
    np.testing.assert_array_equal(
        matrix, np.float32([[0, 0], [-0.5, 0.01], [3, 4], [5, 6], [1, 2]]), strict=True
    )
    assert found.tolist() == [False, True, True, True, True]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a 1 2\nb 1", "line 2: expected a token and 2 numbers"),
        (b"tea 1 x", "line 1"),
        (b"tea\t1\t2", "one space between"),
        (b"", "holds no vectors"),
        (b"3 2\ntea 1 2\nb 3 4\n", "has 2 vectors, but its first line says 3"),
        (b"a 0.5\ntea 0.1 -0.2 0.3\n", "width of 1, but its rows are wider"),
        (b"2 2\na 1 2 3\ntea 1 2 3\n", "width of 2, but its rows are wider"),
        (b"tea 1 nan", "line 1"),
        (b"tea 1 1e99", "line 1"),
        pytest.param(b"tea" + b" 1" * 2**19, "over 1 MiB", id="long line"),
    ],
)
def test_broken_files_are_refused(tmp_path, content, message):
    (tmp_path / "vectors.txt").write_bytes(content)
    with pytest.raises(tp.TextprepError, match=message):
        tp.load_vectors(tmp_path / "vectors.txt", VOCAB)


def test_no_damage_to_a_gzipped_file_goes_unnoticed(tmp_path):
    packed = gzip.compress(FASTTEXT)
    for place in range(10, len(packed) - 9):  # The header has no checksum, and the last byte has spare bits.
        (tmp_path / "v.gz").write_bytes(packed[:place] + bytes([packed[place] ^ 0x55]) + packed[place + 1 :])
        with pytest.raises(tp.TextprepError):
            tp.load_vectors(tmp_path / "v.gz", VOCAB)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(tp.TextprepError, match=r"Cannot read .*none\.txt"):
        tp.load_vectors(tmp_path / "none.txt", VOCAB)
