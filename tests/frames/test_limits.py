"""Input that expands is read at the cost of its real size, or refused."""

import csv
import gzip
import random
import zipfile
from concurrent.futures import ThreadPoolExecutor

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import textprep as tp
from textprep.frames import contents
from textprep.frames.formats import decoding, delimited, workbook_size

SHEET = "xl/worksheets/sheet1.xml"


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path, **options):
    table = pa.Table.from_batches(tp.read_frames(path, origin=True, **options))
    return table.drop_columns("__file__").to_pydict()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, cells in sheets.items():
        sheet = book.create_sheet(name)
        for address, value in cells.items():
            sheet[address] = value
    book.save("a.xlsx")
    return "a.xlsx"


def archive(name, parts):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as file:
        for part, content in parts.items():
            file.writestr(part, content)
    return name


TABLE = {"A1": "text", "B1": "label", "A2": "so dull", "B2": 0, "A3": "fine", "B3": 1}
ROWS = {"text": ["so dull", "fine"], "label": ["0", "1"], "__line__": [2, 3]}


@pytest.mark.parametrize("address", ["Z1048576", "XFD1048576"])
def test_a_stray_cell_costs_nothing(address):
    assert read(workbook(data=TABLE | {address: " "})) == ROWS
    assert read(workbook(notes={"A1": "x", address: "y"}, data=TABLE)) == ROWS
    long_table = TABLE | {f"{column}{row}": "a" for column in "AB" for row in range(4, 400)}
    with pytest.raises(tp.TextprepError, match="row 1048576 has a cell outside the table"):
        read(workbook(data=long_table | {address: "y"}))


@pytest.mark.parametrize("seed", range(12))
def test_a_compacted_sheet_reads_as_the_original_does(seed, monkeypatch):
    rng = random.Random(seed)
    values = ["a <c> & b", 1.5, 7, True, pd.Timestamp("2024-01-02").date(), "=1+1", None, None]
    columns = rng.sample("ABCDEF", seed % 3 + 1)
    cells = {
        f"{column}{row}": rng.choice(values) for column in columns for row in rng.sample(range(4, 30), 9)
    }
    path = workbook(data=cells | {f"{column}3": f"name {column}" for column in columns})
    options = {"header": True, "skip_lines": seed % 2}
    expected = read(path, **options)
    monkeypatch.setattr(workbook_size, "SMALL_GRID", -1000)
    assert read(path, **options) == expected


@pytest.mark.parametrize(
    "rows",
    [
        '<row><c t="s"><v>0</v></c></row>' * 10_000,
        "".join(f"<row r='{row}'><c t='s' r='A{row}'><v>0</v></c></row>" for row in range(1, 10_000)),
        f"<row>{'<c><v>1</v></c>' * 16_000}</row>" + "<row><c><v>1</v></c></row>" * 1000,
    ],
    ids=["shared text", "shared text with addresses", "one wide row"],
)
def test_a_workbook_that_expands_too_far_is_refused(rows):
    with zipfile.ZipFile(workbook(data=TABLE)) as file:
        parts = {name: file.read(name) for name in file.namelist()}
    parts["xl/sharedStrings.xml"] = f"<sst><si><t>{'word ' * 6000}</t></si></sst>"
    parts[SHEET] = f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
    with pytest.raises(tp.TextprepError, match="expands past the limit, which is 256 MiB"):
        read(archive("b.xlsx", parts))


def test_a_damaged_address_in_a_sparse_sheet_is_refused():
    with zipfile.ZipFile(workbook(data=TABLE | {"Z1048576": " "})) as file:
        parts = {name: file.read(name) for name in file.namelist()}
    parts[SHEET] = parts[SHEET].replace(b'r="B3"', b'r="b30"')
    with pytest.raises(tp.TextprepError, match="damaged cell address"):
        read(archive("b.xlsx", parts))


def test_repeats_count_in_an_ods_file_unless_they_are_empty():
    def row(*texts, repeats=1):
        cells = "".join(
            f'<table:table-cell office:value-type="string"><text:p>{text}</text:p></table:table-cell>'
            if text
            else '<table:table-cell table:number-columns-repeated="1000"/>'
            for text in texts
        )
        return f'<table:table-row table:number-rows-repeated="{repeats}">{cells}</table:table-row>'

    def ods(rest):
        table = row("text", "label", "") + row("so dull", "0") + row("fine", "1") + rest
        parts = {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<a/>",
        }
        return archive("a.ods", parts | {"content.xml": f'<table:table table:name="a">{table}</table:table>'})

    assert read(ods(row("", repeats=1_000_000))) == ROWS
    for rest in (row("word " * 6000, "1", repeats=10_000), row("", repeats=10_000) + row("", "stray")):
        with pytest.raises(tp.TextprepError, match="expands past the limit"):
            read(ods(rest))


def test_gzip_and_zip_are_refused_only_past_both_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "EXPANSION_BYTES", 100_000)
    (tmp_path / "varied.txt.gz").write_bytes(gzip.compress(b"".join(b"%d\n" % row for row in range(50_000))))
    (tmp_path / "small.txt.gz").write_bytes(gzip.compress(b"a\n" * 50_000))
    (tmp_path / "large.txt.gz").write_bytes(gzip.compress(b"a\n" * 50_001))
    assert len(read("varied.txt.gz")["text"]) == len(read("small.txt.gz")["text"]) == 50_000
    for path in ("large.txt.gz", archive("a.xlsx", {SHEET: " " * 1_000_000})):
        with pytest.raises(tp.TextprepError, match="200 times the file's size"):
            next(tp.read_frames(path))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_empty_lines_are_not_parsed_one_by_one(tmp_path, monkeypatch, end):
    parse, rows = delimited._parse_rows, []
    monkeypatch.setattr(
        delimited, "_parse_rows", lambda *given: (rows.append(row) or row for row in parse(*given))
    )
    (tmp_path / "a.csv").write_bytes(f'text,label{end}"a",0{end * 3_000_000}b,1{end * 99}'.encode())
    assert read("a.csv") == {"text": ["a", "b"], "label": ["0", "1"], "__line__": [2, 3_000_002]}
    assert len(rows) == 1  # The header.


@pytest.mark.parametrize("format", ["csv", "lines"])
@pytest.mark.parametrize("block_size", [1, 3, 7, 1000])
def test_empty_lines_in_one_column_are_rows_except_at_the_end(
    tmp_path, monkeypatch, caplog, format, block_size
):
    monkeypatch.setattr(decoding, "BLOCK_SIZE", block_size)
    caplog.set_level("INFO")
    (tmp_path / "a").write_text("text\n\na\n" + "\n" * 20 + '"b\n\n\n\n\n\n"\n""\n' + "\n" * 30, newline="")
    last = ["b" + "\n" * 6, ""] if format == "csv" else ['"b', *[""] * 5, '"', '""']
    table = read("a", format=format, header=True)
    assert table["text"] == ["", "a", *[""] * 20, *last]
    assert table["__line__"][:23] == list(range(2, 25))
    assert "skipped 30 empty line(s) at the end" in caplog.text


def test_the_csv_modules_field_limit_is_neither_changed_nor_obeyed(tmp_path):
    text = "word\n" * 50_000
    (tmp_path / "a.csv").write_text(f'text,label\n"{text}",1\n', newline="")
    before = csv.field_size_limit(10)
    try:
        with ThreadPoolExecutor(2) as pool:
            results, limits = [pool.submit(read, "a.csv") for _ in range(2)], set()
            while not all(result.done() for result in results):
                limits.add(csv.field_size_limit())
        assert limits | {csv.field_size_limit()} == {10}
        assert [result.result()["text"] for result in results] == [[text]] * 2
    finally:
        csv.field_size_limit(before)


@pytest.mark.parametrize(
    "path",
    [pd.DataFrame({"a": ["word"]}), pa.array(["word"]), [{"a": "word"}], "word " * 9999, "*\0/a", b"a", None],
    ids=lambda path: type(path).__name__,
)
def test_data_in_place_of_a_path_gets_a_short_error(path):
    with pytest.raises(tp.TextprepError, match=r"Expected a file|There is no file") as failure:
        tp.read_frames(path)
    assert len(str(failure.value)) < 300


def test_a_tilde_works_in_names_globs_and_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    (tmp_path / "a.csv").write_text("text\nfine\n")
    assert read(["~/a.csv", "~/*.csv", "~"])["text"] == ["fine"] * 3
