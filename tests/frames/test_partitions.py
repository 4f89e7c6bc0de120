"""A Hive-partitioned folder gives back the table that was written to it."""

import shutil
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import textprep as tp
from textprep import pipes

TABLE = pa.table(
    {
        "text": [f"text {number}" for number in range(6)],
        "year": [2024, 2024, 9, 9, None, -1],
        "label": ["a/b", "é =%", "007", None, "a/b", "1"],
    }
)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path):
    return pa.Table.from_batches(tp.read_frames(path)).sort_by("text")


def write(format="parquet"):
    ds.write_dataset(TABLE, "set", format=format, partitioning=["year", "label"], partitioning_flavor="hive")


def files(contents):
    for name, content in contents.items():
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Path("set", name).write_text(content)
    return "set"


@pytest.mark.parametrize("format", ["parquet", "csv", "arrow"])
def test_the_table_that_pyarrow_wrote_comes_back(format, caplog):
    write(format)
    Path("set/_SUCCESS").touch()
    assert read("set") == read("set/**/*.*") == read(shutil.make_archive("a", "zip", ".", "set")) == TABLE
    assert not caplog.records


def test_a_column_that_the_files_hold_too_comes_once():
    pl.from_arrow(TABLE).write_parquet("set", partition_by="label")
    assert read("set").to_pydict() == TABLE.to_pydict()


def test_only_the_folders_below_the_given_one_give_columns():
    write()
    assert read("set/year=2024") == read("set/year=2024/*/*") == TABLE[:2].drop_columns("year")
    assert read("set/year=20*/*/*") == TABLE[:2]
    assert read("set/year=-1/label=1/part-0.parquet").column_names == ["text"]


def test_a_shuffled_source_keeps_the_partition_columns():
    write()
    source = pipes.FrameSource("set")
    source.open(shuffled=True)
    assert pa.Table.from_batches(source).sort_by("text") == TABLE


def test_whatever_gives_no_rows_is_named(caplog):
    path = files({"a=1/x.csv": "text\nx\n", "a=2/y.avro": "", "_temporary/a=1/x.csv": "text\nx\n"})
    assert read(path).to_pylist() == [{"text": "x", "a": 1}]
    assert "'y.avro'" in caplog.text
    assert "'_temporary'" in caplog.text


def test_partitions_of_different_columns_are_refused():
    with pytest.raises(tp.TextprepError, match=r"is partitioned by 'a', 'b', but .* by 'a'\."):
        read(files({"a=1/x.csv": "text\nx\n", "a=2/b=1/x.csv": "text\nx\n"}))


@pytest.mark.parametrize("name", ["000000_0", "part-00000-1f2e-c000.txt"])
def test_the_files_of_hive_and_spark_are_tables_and_other_texts_are_documents(name):
    assert read(files({f"label=a/{name}": "one\ntwo\n"})).to_pydict() == {
        "text": ["one", "two"],
        "label": ["a", "a"],
    }
    Path("set/label=a", name).rename("set/label=a/letter.txt")
    assert read("set")["text"].to_pylist() == ["one\ntwo"]


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_a_document_is_the_same_text_with_any_line_ends(end):
    for label in "ab":
        Path("set", label).mkdir(parents=True)
        Path("set", label, "letter.txt").write_bytes(end.join([b"one", b"", b"two", b""]))
    assert read("set")["text"].to_pylist() == ["one\n\ntwo"] * 2
