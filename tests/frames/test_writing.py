import csv
import errno
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings, strategies as st

from textprep.errors import TextprepError
from textprep.frames.reading import read_frames
from textprep.frames.writing import check_output_path, write_frames

FRAME = pa.record_batch({"text": ['a "b",\tc\r\né', "fine"], "score": [-1.5, 2.25]}, metadata={"by": "us"})
READERS = {
    "a.csv": pd.read_csv,
    "a.CSV.gz": pd.read_csv,
    "a.tsv": lambda path: pd.read_csv(path, sep="\t"),
    "a.json": pd.read_json,
    "a.jsonl.gz": lambda path: pd.read_json(path, lines=True),
    "a.parquet": pd.read_parquet,
    "a.arrow": lambda path: pa.ipc.open_file(path).read_pandas(),
}


def csv_rows(path, **options):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, **options))


@pytest.mark.parametrize("name", READERS)
def test_pandas_reads_what_is_written(tmp_path, name):
    path = tmp_path / "new" / name
    assert write_frames(iter([FRAME, FRAME.slice(0, 0), FRAME]), path) == 4
    assert READERS[name](path).to_dict("records") == FRAME.to_pylist() * 2


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.arrow"])
def test_no_rows_still_give_the_columns(tmp_path, name):
    assert write_frames([FRAME.slice(0, 0)], tmp_path / name) == 0
    assert list(READERS[name](tmp_path / name)) == ["text", "score"]


def test_metadata_and_row_groups(tmp_path):
    for name in ("a.parquet", "a.arrow"):
        write_frames([FRAME] * 4, tmp_path / name, row_group_rows=3)
        assert next(read_frames(tmp_path / name)).schema.metadata == {b"by": b"us"}
    metadata = pq.read_metadata(tmp_path / "a.parquet")
    assert [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)] == [3, 3, 2]


def test_formulas_are_neutralised_only_where_a_spreadsheet_would_run_them(tmp_path):
    formulas = ["=1+1", "+A1", "-1+2", "@SUM(A1)", " =1", "\t1", "-1\n=2"]
    harmless = ["-1", "+2.5", "-1e-3", "-0,5", "a=b"]
    frame = pa.record_batch({"=name": formulas + harmless})
    for name, delimiter in [("a.csv", ","), ("a.tsv", "\t")]:
        write_frames([frame], tmp_path / name)
        cells = [row[0] for row in csv_rows(tmp_path / name, delimiter=delimiter)]
        assert cells == [f"'{cell}" for cell in ["=name", *formulas]] + harmless
    for name in ("a.jsonl", "a.parquet"):
        write_frames([frame], tmp_path / name)
        assert next(read_frames(tmp_path / name)).to_pydict() == frame.to_pydict()


def test_lists_nulls_and_nan(tmp_path):
    frame = pa.record_batch({"tags": [["é", "b"], None], "score": [float("nan"), None]})
    write_frames([frame], tmp_path / "a.csv")
    write_frames([frame], tmp_path / "a.json")
    assert csv_rows(tmp_path / "a.csv")[1:] == [['["é", "b"]', "nan"], ["", ""]]
    assert json.loads((tmp_path / "a.json").read_bytes())[0] == {"tags": ["é", "b"], "score": None}


@pytest.mark.parametrize("failing_frame", [0, 2])
def test_a_full_disk_is_reported_from_the_writing_thread(tmp_path, monkeypatch, failing_frame):
    def write_table(writer, table, rows):
        if table["n"][0].as_py() == failing_frame:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(pq.ParquetWriter, "write_table", write_table)
    with pytest.raises(TextprepError, match="No space left"):
        write_frames((pa.record_batch({"n": [n]}) for n in range(3)), tmp_path / "out.parquet")
    assert not list(tmp_path.iterdir())


def test_a_dash_is_csv_on_standard_output(capsys):
    assert write_frames([FRAME.slice(1)], "-") == 1
    assert capsys.readouterr().out == "text,score\nfine,2.25\n"


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_failure_leaves_the_old_file(tmp_path, name):
    (tmp_path / name).write_text("old")
    with pytest.raises(TextprepError, match="change their columns"):
        write_frames([FRAME, FRAME.select([0])], tmp_path / name)
    assert [path.read_text(encoding="utf-8") for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.xlsx", "which format"),
        ("a.parquet.gz", "which format"),
        ("dir.csv", "a folder"),
        ("file/a.csv", "not a folder"),
    ],
)
def test_a_bad_place_is_refused_early(tmp_path, name, message):
    (tmp_path / "dir.csv").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(TextprepError, match=message):
        check_output_path(tmp_path / name)


@settings(max_examples=30)
@given(
    texts=st.lists(st.text('a ,;"\n\r\t').filter(lambda text: not text.startswith(("\t", "\r"))), max_size=6)
)
def test_any_one_column_survives_the_round_trip(tmp_path, texts):
    write_frames([pa.record_batch({"text": pa.array(texts, pa.string())})], tmp_path / "a.csv")
    assert csv_rows(tmp_path / "a.csv") == [[text] for text in ["text", *texts]]
    assert next(read_frames(tmp_path / "a.csv"))["text"].to_pylist() == texts
