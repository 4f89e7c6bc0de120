import csv
import gzip
import io

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies as st

from textprep.errors import TextprepError
from textprep.frames.formats import decoding
from textprep.frames.opener import SourceOpener
from textprep.frames.options import MAX_CELL_BYTES, ReadOptions
from textprep.frames.origin import LINE_COLUMN
from textprep.frames.reading import read_files, read_frames

CLEAN = 'text,label\n"good, very good",pos\ncafé was bad,neg\nfine film,pos\n'
ROWS = {"text": ["good, very good", "café was bad", "fine film"], "label": ["pos", "neg", "pos"]}
BARE = "text;label\ngood, very good;pos\ncafé was bad;neg\nfine film;pos\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return pa.Table.from_batches(read_frames(tmp_path / name, **options)).to_pydict()

    return read


SAVED_FORMS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": BARE,
    "tabs": BARE.replace(";", "\t"),
    "pipes": BARE.replace(";", "|"),
    "sep line": "sep=;\n" + BARE,
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "title": "Reviews\n\n" + CLEAN,
    "padded title": "Our reviews,\n,\n" + CLEAN,
    "export details": "Exported,2024-01-02,by Ann\nSource: shop\n" + CLEAN,
    "empty rows": CLEAN.replace("neg\n", "neg\n\n  \n,\n") + ",\n\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spaces after separators": 'text, label\n"good, very good", pos\ncafé was bad, neg\nfine film, pos\n',
    "spaces after names": CLEAN.replace("text,label", "text ,label "),
    "joined files": CLEAN.replace("neg\n", "neg\n\ufefftext,label\n"),
}


@pytest.mark.parametrize("name", ["data.csv", "DATA.TSV", "data.txt", "data"])
@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_as_people_save_it_gives_the_clean_result(read, form, name):
    assert read(SAVED_FORMS[form], name) == ROWS


def test_a_clean_file_gives_no_notice(read, caplog):
    assert read(CLEAN) == ROWS
    assert not caplog.records


@pytest.mark.parametrize(
    ("content", "notice"),
    [
        (SAVED_FORMS["windows-1252"], "--encoding"),
        (SAVED_FORMS["title"], "line 3; what is above it is skipped"),
        (SAVED_FORMS["empty rows"], "line 6"),
        (CLEAN + "Total,3\n", "line 5 is a row of totals"),
        ("alpha,beta\nx,y\n", "--no-header"),
        ("it was a very long film\nso dull\n", "--header"),
    ],
)
def test_a_guess_comes_with_a_notice(read, caplog, content, notice):
    caplog.set_level("INFO")
    read(content)
    assert notice in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_the_first_accent_may_come_late(read, encoding):
    texts = ["plain words"] * 20_000 + ["Hyvää päivää, it’s £5"]
    assert read("\n".join(texts).encode(encoding), "a.txt")["text"] == texts


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("cp1250", ["Przesyłka dotarła późno i była uszkodzona", "Dziękuję za szybką odpowiedź"]),
        ("cp1251", ["Посылка пришла поздно и была повреждена", "Спасибо за быстрый ответ"]),
        ("cp1252", ["Le colis est arrivé très tard et abîmé", "It’s £5 more than I paid"]),
        ("cp1253", ["Το δέμα έφτασε αργά και ήταν κατεστραμμένο", "Ευχαριστώ για τη γρήγορη απάντηση"]),
        ("cp1255", ["החבילה הגיעה באיחור והייתה פגומה", "תודה על התשובה המהירה"]),
        ("cp874", ["พัสดุมาถึงช้าและได้รับความเสียหาย", "ขอบคุณที่ตอบกลับอย่างรวดเร็ว"]),
        ("big5", ["包裹來得很晚，而且已經損壞了", "謝謝你們這麼快就回覆"]),
        ("koi8-r", ["Посылка пришла поздно и была повреждена", "Спасибо за быстрый ответ"]),
        ("euc_jp", ["荷物が遅れて届き、壊れていました", "早い返事をありがとうございます"]),
        ("cp1254", ["Kargom çok geç geldi ve kutusu ezilmişti", "Hızlı yanıtınız için teşekkürler"]),
        ("cp1256", ["وصل الطرد متأخرا وكان تالفا", "شكرا على الرد السريع"]),
        ("gb18030", ["包裹来得很晚，而且已经损坏了", "谢谢你们这么快就回复"]),
        ("cp932", ["荷物が遅れて届き、壊れていました", "早い返事をありがとうございます"]),
        ("cp949", ["소포가 늦게 도착했고 파손되어 있었습니다", "빠른 답변 감사합니다"]),
    ],
)
def test_prose_in_a_code_page_is_read_with_a_notice(read, caplog, encoding, texts):
    assert read("".join(f"{text}\n" for text in texts * 3).encode(encoding), "a.txt")["text"] == texts * 3
    assert "is not UTF-8" in caplog.text


def test_a_damaged_byte_after_valid_utf_8_is_an_error(read):
    with pytest.raises(TextprepError, match="line 1002 is not valid utf-8"):
        read("café\n".encode() + b"plain words\n" * 1000 + b"caf\xe9\n", "a.txt")


@pytest.mark.parametrize("plain_lines", [0, 2000])
@pytest.mark.parametrize("text", ["Die Gebühr wäre zu hoch", "Посылка пришла поздно", "包裹来得很晚"])
def test_one_bad_byte_does_not_turn_utf_8_into_a_code_page(read, text, plain_lines):
    content = b"fine\nsch\xf6n und gut\n" + b"plain words\n" * plain_lines + f"{text}\n".encode() * 3
    with pytest.raises(TextprepError, match="line 2 is not valid utf-8"):
        read(content, "a.txt")


@settings(max_examples=200)
@given(text=st.text(st.characters(codec="utf-8", min_codepoint=1)), times=st.sampled_from([1, 2, 300]))
def test_valid_utf_8_is_never_taken_for_another_encoding(tmp_path, text, times):
    (tmp_path / "a").write_bytes((text * times).encode())
    with SourceOpener().open(tmp_path / "a") as source:
        assert decoding.detect_encoding(source, ReadOptions()) == "utf-8"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
@pytest.mark.parametrize("last", ["plain", "café très serré", "日本語のテキスト"])
def test_a_stray_nul_does_not_decide_the_encoding(read, caplog, last, encoding):
    caplog.set_level("INFO")
    texts = ["padded\0", *["plain words"] * 1000, last]
    assert read("\n".join(texts).encode(encoding), "a.txt")["text"] == texts
    assert ("is read as UTF-16" in caplog.text) == (encoding != "utf-8")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "text",
    ["cafÃ©", "░▒▓", "\ue000\u200b", "\ufffd", "café" + "\0" * 30, "a😊" * 20_000, "ab😊" * 20_000],
    ids=len,
)
def test_unicode_is_read_however_odd_it_looks(read, text, encoding):
    assert read(f"{text}\n{text}\n".encode(encoding), "a.txt")["text"] == [text] * 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32"])
def test_the_sample_may_end_anywhere_in_a_character(read, encoding):
    for shift in range(8):
        texts = ["a" * shift + "café", *["très bien 😊"] * 100]
        assert read("\n".join(texts).encode(encoding), "a.txt")["text"] == texts


@pytest.mark.parametrize("text", ["L’élève a été très déçu à Noël", "Hyvää päivää, älä ääntä", "½ €"])
def test_windows_1252_may_be_full_of_accents(read, text):
    assert read(f"{text}\n".encode("cp1252") * 3, "a.txt")["text"] == [text] * 3


def test_cells_are_exactly_as_written(read):
    table = read("text,label\nNA,NA\nnull,01\n007,1\n a\x0cb\u2028 ,\n")
    assert table == {"text": ["NA", "null", "007", " a\x0cb\u2028 "], "label": ["NA", "01", "1", ""]}


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        ("a fine film,1\nso dull,0\n", ["column_1", "column_2"], 2),
        ("fine;1,5\ndull;0,25\nfair;3,0\n", ["column_1", "column_2"], 3),
        ("what is it,question\nstop it,order\nwho is it,question\n", ["column_1", "column_2"], 3),
        (",1\nso dull,0\nfine,1\n", ["column_1", "column_2"], 3),
        ("Anliegen,Note\nsehr gut,1\nschlecht,5\n", ["Anliegen", "Note"], 2),
        ("Umfrage\nAnliegen,Note\nsehr gut,1\nschlecht,5\n", ["Anliegen", "Note"], 2),
        (",text,text\n0,a,b\n", ["column_1", "text", "text_3"], 1),
        ("0,1\nfine,1\ndull,0\n", ["0", "1"], 2),
        ("Report\n\ntext\nfine\n", ["text"], 1),
        ("text,label\ntext,a\nother,label\n", ["text", "label"], 2),
        ("text,label\n", ["text", "label"], 0),
    ],
)
def test_header_is_detected(read, content, names, rows):
    table = read(content)
    assert (list(table), len(table[names[0]])) == (names, rows)


RATED = "".join(f"{n + 100},it was film number {n},{n % 5 + 1}\n" for n in range(12))
CODED = "".join(f"it was film number {n},{n % 2},{n % 3 // 2},0\n" for n in range(12))


@pytest.mark.parametrize(
    ("content", "first_name", "rows", "rows_of_old_runs"),
    [
        ("verbatim,1,2,97\n" + CODED, "verbatim", 12, 13),
        ("fine,1,2,0\n" + CODED, "column_1", 13, 13),
        ("id,text,stars\nNumber,What did you think?,Your rating\n" + RATED, "id", 12, 13),
        ("id,text,stars\n(no.),,(1 to 5)\n{a},{b},{c}\n" + RATED + "Total,,33\n", "id", 12, 15),
        ("id,text,stars\n99,so dull,unknown\n" + RATED, "id", 13, 13),
        ("id,text,stars\nn/a,so dull,NA\n" + RATED, "id", 13, 13),
        ("id,text,stars\n" + RATED + ",Grand total:,33\n,,\n", "id", 12, 13),
        ("id,text,stars\n" + RATED + "Total,12 answers,2.75\n", "id", 12, 13),
        ("id,text,stars\n" + RATED + "112,total,3\n", "id", 13, 13),
        ("text,a,b,c\n" + CODED + "TOTAL,6,4,0\n", "text", 12, 13),
        ("text,a,b,c\n" + CODED + "total,1,0,1\n", "text", 13, 13),
        ("text,id\nfine,11\nso dull,12\ntotal,13\n", "text", 3, 3),
        ("label,text\nproduct,two times two\nsum,two and two\n", "label", 2, 2),
        ("text\nfine\nTotal\n", "text", 2, 2),
    ],
    ids=lambda value: str(value)[-20:],
)
@pytest.mark.parametrize("block_size", [60, 1000])
def test_headers_and_totals_are_not_data(
    read, tmp_path, monkeypatch, block_size, content, first_name, rows, rows_of_old_runs
):
    monkeypatch.setattr(decoding, "BLOCK_SIZE", block_size)
    assert len(read(content)[first_name]) == rows
    assert (
        sum(map(len, read_files(tmp_path / "data.csv", ReadOptions(finds_every_row=False))))
        == rows_of_old_runs
    )


def test_the_header_flag_makes_only_one_row_the_header(read):
    assert read("id,text,stars\nnew,so dull,pending\n" + RATED, header=True)["text"][0] == "so dull"


def test_of_two_separators_that_fit_the_one_before_the_labels_wins(read):
    for first, second in [",;", ";,"]:
        lines = "".join(f"film {n}{first}part {n}{second}{'ab'[n % 2]}\n" for n in range(8))
        assert read(lines)["column_2"] == list("abababab")
    ambiguous = "".join(f"film {n},late;{'ab'[n % 2]}\n" for n in range(8))
    with pytest.raises(TextprepError, match=r"both ';' and ','.*--delimiter"):
        read(ambiguous)
    assert read(ambiguous, delimiter=",")["column_2"][0] == "late;a"


def test_options_overrule_detection(read):
    assert read("text,label\na,b\n", header=False)["column_1"] == ["text", "a"]
    assert read("1,2\n3,4\n", header=True) == {"1": ["3"], "2": ["4"]}
    assert read("x,y\nz,w\ntext,label\na,b\n", skip_lines=2) == {"text": ["a"], "label": ["b"]}
    assert read('text,label\n"a,b\n', quoted=False)["text"] == ['"a']
    assert read("text§label\na,b§c\n", delimiter="§")["text"] == ["a,b"]
    assert read("text\nПривет\n".encode("cp1251"), encoding="cp1251") == {"text": ["Привет"]}
    assert read(CLEAN, format="lines")["text"] == CLEAN.splitlines()
    for tab in ("tab", "\\t", "\t"):
        assert read("text\tlabel\na\tb\n", delimiter=tab) == {"text": ["a"], "label": ["b"]}


@pytest.mark.parametrize(
    "texts", [['"so dull', "lovely", 'a 7" flop'], ['"Up" is fine', "a"], ['"Up"', "a", "b"]]
)
def test_stray_quotes_in_a_tsv_are_text(read, texts):
    assert read("text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts), "a.tsv")["text"] == texts
    assert read("text\n" + "\n".join(texts), "a.tsv")["text"] == texts


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
@pytest.mark.parametrize("text", ['a 7" flop', '"so dull', "two\nlines", "a\ttab"])
def test_a_tsv_from_pandas_is_read_as_quoted_however_late_its_first_quote(read, monkeypatch, quoting, text):
    monkeypatch.setattr(decoding, "BLOCK_SIZE", 256)
    texts = ["plain"] * 100 + [text]
    content = pd.DataFrame({"text": texts, "label": 1}).to_csv(sep="\t", index=False, quoting=quoting)
    assert read(content, "a.tsv")["text"] == texts


def test_a_late_stray_quote_shows_that_earlier_quotes_were_text(read, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_SIZE", 256)
    texts = ['"well, well"', *["plain"] * 100, 'a 7" flop']
    assert read("text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts), "a.tsv")["text"] == texts


def test_one_column_keeps_empty_texts_and_commas(read):
    assert read('text\nwell, well\n\nfine\n""\n\n')["text"] == ["well, well", "", "fine", ""]
    assert read("text\n" + "well, well\n" * 20, "a.tsv")["text"] == ["well, well"] * 20


def test_each_plain_line_is_a_row(read):
    table = read('\n"well, well\r\n\nsaid he, at last\n', "a.txt", origin=True)
    assert table["text"] == ["", '"well, well', "", "said he, at last"]
    assert table[LINE_COLUMN] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (CLEAN + "one, two,pos\n", "a.csv", "a.csv, line 5 has 3 cell.*--delimiter"),
        (CLEAN + "cut short\n", "a.csv", "line 5 has 1 cell"),
        (CLEAN + '"open,pos\nmore,neg\n', "a.csv", "line 5: a cell starts with a quote.*--no-quoted"),
        (CLEAN + '"Up" is fine,pos\n', "a.csv", "line 5: a cell starts with a quote"),
        ('text,"label\na,b\n', "a.csv", "line 1: a cell starts with a quote"),
        ('text\tlabel\n"dull\t0\nflop 7"\t0\n', "a.tsv", "line 2: .*--no-quoted.*--quoted"),
        (CLEAN.encode() + b"a,b\n" * 3000 + b"caf\xe9,pos\n", "a.csv", "line 3005 is not valid.*--encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "a.csv.gz", "cut short"),
        ("Input,Output\ntext,label\na,1\nb,0\n", "a.csv", "line 2 looks like a second row.*--skip-lines"),
        ("", "a.csv", "is empty"),
        ("\n \n", "a.csv", "is empty"),
    ],
)
def test_a_broken_or_ambiguous_file_is_refused_with_its_line(read, content, name, message):
    with pytest.raises(TextprepError, match=message):
        read(content, name)


def test_what_fuzzing_found(read):
    assert read("text,__line__\na,7\n") == {"text": ["a"], "__line___2": ["7"]}
    assert read('text\na\ufdd0\n"b\nc"\n')["text"] == ["a\ufdd0", "b\nc"]
    for content, options, message in [
        (b"a,b", {"delimiter": "\0"}, "--delimiter must be"),
        (b',_"\xd9\xa1"', {"encoding": "utf-16"}, "not valid utf-16"),
        (b"\xe5", {"encoding": "idna"}, "not valid idna"),
        ("a," * 30_000, {}, "limit of 20,000 columns"),
    ]:
        with pytest.raises(TextprepError, match=message):
            read(content, **options)


def test_long_cells_are_read_up_to_the_limit(read):
    text = "word, word\n" * 200_000
    assert read(f'text,label\n"{text}",1\nshort,0\n')["text"] == [text, "short"]
    with pytest.raises(TextprepError, match=r"line 3: the cell in column 'text' is too long.*16 MiB"):
        read("text\nshort\n" + "x" * (MAX_CELL_BYTES + 1), "a.txt", format="lines")


def test_an_endless_line_is_refused_before_its_end(read, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_ROW_CHARACTERS", 1000)
    with pytest.raises(TextprepError, match="line 2 is too long"):
        read("text,label\n" + "x" * 5000)


@settings(max_examples=80)
@given(
    texts=st.lists(st.text('ab é,;|\t"\r\n\ufeff\0', max_size=8), max_size=12),
    delimiter=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    block_size=st.sampled_from([1, 2, 7, 30, 1000]),
)
def test_what_the_csv_module_writes_comes_back_at_any_block_size(
    tmp_path, texts, delimiter, quoting, block_size
):
    stream, lines = io.StringIO(newline=""), []
    writer = csv.writer(stream, delimiter=delimiter, quoting=quoting)
    writer.writerow(["text", "label"])
    for text in texts:
        lines.append(len(stream.getvalue().encode().splitlines()) + 1)
        writer.writerow([text, "1"])
    (tmp_path / "a.csv").write_bytes(stream.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "BLOCK_SIZE", block_size)
        table = pa.Table.from_batches(read_frames(tmp_path / "a.csv", quoted=True, origin=True))
    assert table["text"].to_pylist() == texts
    assert table[LINE_COLUMN].to_pylist() == lines


@settings(max_examples=80)
@given(
    pieces=st.lists(
        st.sampled_from([*b'text label , ; " [ { } : 1 \xe9 \xff\xfe \0'.split(), b"\n", b"\r", b"\t", b" "])
    ),
    name=st.sampled_from(["a.csv", "a.tsv", "a.txt", "a.json", "a"]),
)
def test_any_bytes_give_a_table_or_a_message(read, pieces, name):
    try:
        assert read(b"".join(pieces), name)
    except TextprepError as error:
        assert name in str(error)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SST-2/train.tsv", {"sep": "\t", "quoting": csv.QUOTE_NONE}),
        ("banking77/train.csv", {}),
        ("stsb/train.csv", {"names": ["column_1", "column_2", "column_3"]}),
    ],
)
def test_real_data_matches_pandas(data_dir, caplog, name, options):
    expected = pd.read_csv(data_dir / name, dtype=str, keep_default_na=False, **options)
    assert pa.Table.from_batches(read_frames(data_dir / name)).to_pydict() == expected.to_dict("list")
    assert not caplog.records
