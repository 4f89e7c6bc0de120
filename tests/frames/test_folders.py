"""A folder gives all of its rows, or names the files that give none."""

import bz2
import gzip
import json
import lzma
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import textprep as tp
from textprep.frames import contents
from textprep.frames.options import ReadOptions
from textprep.frames.reading import read_files
from textprep.frames.writing import write_frames

PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def folder(files):
    for name, content in files.items():
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Path("set", name).write_bytes(content.encode() if isinstance(content, str) else content)
    return "set"


def column(path, name="text", **options):
    return pa.Table.from_batches(read_files(path, ReadOptions(**options)))[name].to_pylist()


def shard(text):
    return json.dumps({"text": text}).encode() + b"\n"


def test_shards_are_read_however_they_are_compressed(caplog):
    files = {f"part-{n}.jsonl.{end}": pack(shard(end)) for n, (end, pack) in enumerate(PACKERS.items())}
    side_files = dict.fromkeys(["_SUCCESS", "README.md", "LICENSE.txt", "state.json", "plot.png"], "{}")
    path = folder(files | side_files | {"license.jsonl": shard("plain")})
    assert column(path) == ["plain", *PACKERS]
    assert not caplog.records
    assert column(path, finds_every_row=False) == ["gz"]


@pytest.mark.parametrize("end", PACKERS)
@pytest.mark.parametrize("format", ["csv", "json", "parquet", "feather", "excel"])
def test_any_format_may_be_compressed(end, format):
    table = pd.DataFrame({"text": [f"café number {n}" for n in range(50)], "label": "a"})
    getattr(table, f"to_{format}")("a.xlsx", **({"orient": "records"} if format == "json" else {}))
    data = Path("a.xlsx").read_bytes()
    Path("a").write_bytes(PACKERS[end](data[:100]) + PACKERS[end](data[100:]))  # As parallel packers write.
    assert column("a") == list(table["text"])


@pytest.mark.parametrize("end", PACKERS)
def test_a_compressed_file_that_is_cut_short_or_too_large_is_refused(end, monkeypatch):
    packed = PACKERS[end](b"a line\n" * 200_000)
    Path("cut").write_bytes(packed[:-6])
    with pytest.raises(tp.TextprepError, match="cut is damaged or cut short"):
        column("cut")
    monkeypatch.setattr(contents, "EXPANSION_BYTES", 1000)
    Path("large").write_bytes(packed)
    with pytest.raises(tp.TextprepError, match="large expands past the limit"):
        column("large")


def test_only_gzip_is_written():
    with pytest.raises(tp.TextprepError, match="Cannot tell which format"):
        write_frames([pa.record_batch({"text": ["a"]})], "a.csv.zst")


def test_a_shard_that_cannot_be_unpacked_is_refused_by_name():
    path = folder({"1.jsonl": shard("a"), "2.jsonl.7z": b"7z\xbc\xaf\x27\x1c"})
    with pytest.raises(tp.TextprepError, match=r"2\.jsonl\.7z is an archive.*Unpack"):
        column(path)


def test_whatever_gives_no_rows_is_named(caplog):
    others = {"a.jsonl.zst": PACKERS["zst"](shard("a")), "b.avro": "", "_c.jsonl": "", "old/d.jsonl": ""}
    assert column(folder({"a.jsonl": shard("a")} | others)) == ["a"]
    assert "holds '_c.jsonl', 'a.jsonl.zst', 'b.avro', 'old', from which no rows" in caplog.text


def test_every_class_and_every_kind_of_text_file_is_read(caplog):
    names = ["bug/1.txt", "bug/2.html", "bug/_3.txt", "bug/license.txt", "license/1.txt", "readme/1.htm"]
    path = folder({name: name for name in names} | {"LICENSE.md": "", "bug/Thumbs.db": "", "bug/README": ""})
    assert column(path) == names
    assert column(path, "label") == [*["bug"] * 4, "license", "readme"]
    assert not caplog.records
    assert column(path, finds_every_row=False) == ["bug/1.txt"]


@pytest.mark.parametrize("name", ["bug/2.pdf", "bug/more.zip", "letters/1.docx"])
def test_another_file_in_a_class_folder_is_refused_by_name(name):
    path = folder({"bug/1.txt": "a", "idea/1.txt": "b", name: b"\0\1"})
    with pytest.raises(tp.TextprepError, match=f"not named as texts: '{name}'"):
        column(path)
    assert column(path, finds_every_row=False) == ["a", "b"]
