import datetime
import io
import json
import pickle
import subprocess
import sys
import tracemalloc

import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings, strategies as st

from textprep.errors import TextprepError
from textprep.frames import reading
from textprep.frames.formats import decoding, dialect, records
from textprep.frames.origin import FILE_COLUMN, LINE_COLUMN, place
from textprep.frames.reading import read_frames
from textprep.frames.sources import expand_paths

ROWS = {"text": ["fine", "so\ndull"], "label": [1, 0]}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path, **options):
    return pa.Table.from_batches(read_frames(path, **options))


def write(name, content):
    with open(name, "w", encoding="utf-8", newline="") as file:  # noqa: PTH123
        file.write(content)
    return name


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("a.xlsx")
    return "a.xlsx"


@pytest.mark.parametrize("format", ["parquet", "ipc", "ipc_stream", "json", "ndjson"])
def test_files_from_polars_are_known_by_their_contents(format, monkeypatch):
    getattr(pl.DataFrame(ROWS), f"write_{format}")("data")
    assert read("data").to_pydict() == ROWS
    with open("data", "rb") as file:  # noqa: PTH123
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(file))
        table = read("-", origin=True)
    assert table["text"].to_pylist() == ROWS["text"]
    assert place(table, 1) == f"standard input, {'line' if format == 'ndjson' else 'row'} 2"


def test_views_and_dictionaries_become_plain_strings():
    data = {"text": ["a"], "label": pl.Series(["x"], dtype=pl.Categorical), "tags": [["t"]]}
    pl.DataFrame(data).write_ipc("a.arrow")
    assert read("a.arrow").schema.types == [
        pa.large_string(),
        pa.large_string(),
        pa.large_list(pa.large_string()),
    ]


@pytest.mark.parametrize("origin", [False, True])
def test_schema_metadata_is_kept(origin):
    pq.write_table(pa.table(ROWS, metadata={"made by": "us"}), "a.parquet")
    frames = list(read_frames("a.parquet", frame_rows=1, origin=origin))
    assert [frame.schema.metadata for frame in frames] == [{b"made by": b"us"}] * 2


def test_origin_names_the_line_where_a_row_starts():
    write("tickets.csv", 'Tickets\n\ntext,label\n"a\nb",1\n\nc,0\n')
    [frame] = read_frames("tickets.csv", origin=True)
    assert frame.schema.names == ["text", "label", FILE_COLUMN, LINE_COLUMN]
    assert [place(frame, row) for row in (0, 1)] == ["tickets.csv, line 4", "tickets.csv, line 7"]


def test_frames_are_bounded_in_rows_and_bytes(monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_SIZE", 700)
    write("a.txt", ("x" * 100 + "\n") * 1005)
    frames = list(read_frames("a.txt", frame_rows=100))
    assert [len(frame) for frame in frames] == [100] * 10 + [5]
    monkeypatch.setattr(reading, "FRAME_BYTES", 500)
    frames = list(read_frames("a.txt"))
    assert sum(map(len, frames)) == 1005
    assert max(frame.nbytes for frame in frames) <= 500


def test_a_frame_does_not_carry_its_neighbours():
    write("a.txt", "some words\n" * 10_000)
    assert len(pickle.dumps(next(read_frames("a.txt", frame_rows=10)))) < 2000


@pytest.mark.parametrize("format", ["csv", "json", "ndjson", "parquet"])
def test_memory_does_not_grow_with_the_file(format, monkeypatch):
    for module in (decoding, dialect, records):
        monkeypatch.setattr(module, "BLOCK_SIZE", 1 << 15)

    def peak_bytes(rows):
        texts = pl.int_range(rows, eager=True).hash().cast(pl.String).repeat_by(100).list.join(" ")
        getattr(pl.DataFrame({"text": texts, "label": 1}), f"write_{format}")(f"a.{format}")
        before = pa.total_allocated_bytes()
        tracemalloc.start()
        arrow = max(pa.total_allocated_bytes() for _ in read_frames(f"a.{format}", frame_rows=16)) - before
        python = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return arrow + python

    rows = 3000 if format == "parquet" else 200  # Past the reader's buffers.
    assert peak_bytes(4 * rows) < 1.5 * peak_bytes(rows)


def test_json_keys_and_types_may_change_late(monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_SIZE", 64)
    early = {"text": "2024-01-02", "label": 1, "score": 1, "tags": [], "id": 1}
    late = {"text": 7, "label": "01", "score": 0.5, "tags": "a", "id": 2**70, "more": {"é": True}}
    rows = read(write("a.jsonl", "\n".join(map(json.dumps, [early] * 50 + [late])))).to_pylist()
    assert rows[0] == {"text": "2024-01-02", "label": "1", "score": 1.0, "tags": [], "id": "1", "more": None}
    assert rows[-1] == late | {"text": "7", "tags": ["a"], "id": str(2**70), "more": '{"é": true}'}


@pytest.mark.parametrize(
    "content",
    [
        '["a", "b"]',
        '{"version": 1, "data": [{"text": "a"}, {"text": "b"}]}',
        '{\n"text": "a"\n}\n{\n"text": "b"\n}',
        '\ufeff{"text": "a"}\r\n\r\n{"text": "b"}',
    ],
)
def test_other_json_layouts(content):
    assert read(write("a.json", content)).to_pydict() == {"text": ["a", "b"]}


@settings(max_examples=60)
@given(
    rows=st.lists(
        st.fixed_dictionaries(
            {"text": st.text(), "tags": st.lists(st.text(max_size=3)), "ok": st.booleans()}
        ),
        min_size=1,
        max_size=6,
    ),
    indent=st.sampled_from([None, 1]),
    window=st.sampled_from([3, 17, 1000]),
)
def test_a_json_array_comes_back_at_any_window_size(rows, indent, window):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "BLOCK_SIZE", window)
        assert read(write("a.json", json.dumps(rows, indent=indent))).to_pylist() == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b\n', "a.jsonl, line 3 is not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n{"text": "fine\\ud83d"}\n', "line 2 holds half of a surrogate pair"),
        ("a.jsonl", '{"text": "a"}\n[1]\n', "line 2 is not a JSON object"),
        ("a.json", '[{"text": "a"},\n{"text": "b"}', "line 2 is not valid JSON"),
        ("a.json", '{"text": {"0": "a"}, "label": {"0": 1}}', 'orient="records"'),
        pytest.param("a.json", "[" * 500_000, "nests too deeply", id="deep"),
        ("a.json", '{"text": "a", "b": ' + "[" * 1500 + "1" + "]" * 1500 + "}", "nests too deeply"),
        ("a.jsonl", "".join(f'{{"{key}": 1}}\n' for key in range(30_000)), "over 20000 keys"),
        ("a.json", "[]", "is empty"),
        ("a.parquet", "text,label\na,1\n", "cannot be read as Parquet.*--format"),
        ("a.arrow", "text,label\na,1\n", "cannot be read as Arrow"),
        ("a.xlsx", "text,label\na,1\n", "cannot be read as a spreadsheet"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_is_refused(name, content, message):
    with pytest.raises(TextprepError, match=message):
        read(write(name, content))


def test_a_sheet_is_read_as_it_shows():
    rows = [[], [None, "Tickets"], [None, "text", "label"], [None, "007", 1], [], [None, True, 0.1 + 0.2]]
    table = read(workbook(data=[*rows, [None, datetime.date(2024, 1, 2), None]]), origin=True)
    assert table.select([0, 1]).to_pydict() == {
        "text": ["007", "TRUE", "2024-01-02"],
        "label": ["1", "0.3", ""],
    }
    assert [place(table, row) for row in (0, 1)] == ["a.xlsx, row 4", "a.xlsx, row 6"]


def test_one_of_several_sheets_must_be_named():
    path = workbook(
        Notes=[["read me"]], Train=[["text", "label"], ["a", 1]], Dev=[["text", "label"], ["b", 0]]
    )
    with pytest.raises(TextprepError, match="--sheet with one of: Train, Dev"):
        read(path)
    with pytest.raises(TextprepError, match="no sheet 'test'"):
        read(path, sheet="test")
    assert [read(path, sheet=sheet)["text"][0].as_py() for sheet in ("dev", 2, "3")] == ["b", "a", "b"]


def test_a_long_column_of_texts_is_not_taken_for_notes():
    about = [["made by", "Ann"], ["year", 2024]]
    assert len(read(workbook(Notes=[["a note"]] * 5, About=about), header=False)) == 2
    with pytest.raises(TextprepError, match="--sheet with one of: About, Texts"):
        read(workbook(Texts=[[f"text number {n}"] for n in range(30)], About=about))


def test_only_workbooks_need_calamine():
    program = (
        "import sys; sys.modules['python_calamine'] = None; import textprep as tp\n"
        "for path in sys.argv[1:]: print(next(tp.read_frames(path)).num_rows)"
    )
    paths = [write("a.csv", "text\na\n"), workbook(data=[["text"], ["a"]])]
    result = subprocess.run([sys.executable, "-c", program, *paths], capture_output=True, text=True)
    assert result.stdout == "1\n"
    assert "TextprepError: Reading the workbook a.xlsx needs python-calamine" in result.stderr


def test_folders_and_globs_are_read_in_natural_order(tmp_path):
    for name in ("part-10.csv", "part-2.csv", "[x].csv", ".hidden.csv", "README.txt", "notes.pdf"):
        write(name, "text\na\n")
    assert [path.name for path in expand_paths(tmp_path)] == ["[x].csv", "part-2.csv", "part-10.csv"]
    assert [path.name for path in expand_paths(["part-*", "[x].csv"])] == [
        "part-2.csv",
        "part-10.csv",
        "[x].csv",
    ]
    with pytest.raises(TextprepError, match=r"no file missing\*"):
        read_frames("missing*")


def test_several_files_share_the_first_ones_columns():
    paths = [write("a.csv", "text,label\na,01\n"), write("b.jsonl", '{"Label": 2, "TEXT": "b"}\n')]
    assert read(paths).to_pydict() == {"text": ["a", "b"], "label": ["01", "2"]}
    with pytest.raises(TextprepError, match=r"'Label' holds string in a\.csv, but int64 in b\.jsonl"):
        read(paths[::-1])
    with pytest.raises(
        TextprepError, match=r"c\.csv has the columns 'text', 'score', but a\.csv has 'text', 'label'"
    ):
        read([paths[0], write("c.csv", "text,score\nc,1\n")])


@pytest.mark.parametrize(
    "option", [{"format": "doc"}, {"delimiter": ";;"}, {"encoding": "rot13"}, {"skip_lines": -1}]
)
def test_a_bad_option_is_refused_at_the_call(option):
    with pytest.raises(TextprepError, match="--" + next(iter(option)).replace("_", "-")):
        read_frames(write("a.csv", "text\na\n"), **option)
