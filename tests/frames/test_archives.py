"""An archive gives the rows that its unpacked folder gives, within the limit on expansion."""

import gzip
import io
import pickle
import random
import tarfile
import zipfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import textprep as tp
from textprep.frames import compression, contents, copies
from textprep.frames.sources import expand_paths

KINDS = ["zip", "tar", "tar.gz", "tar.xz", "tar.zst"]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pack(name, files):
    files = {inner: data.encode() if isinstance(data, str) else data for inner, data in files.items()}
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            for inner, data in files.items():
                archive.writestr(inner, data)
        return name
    with tarfile.open(name, "w:" + name.partition(".tar")[2][1:].replace("zst", "")) as archive:
        for inner, data in files.items():
            info = tarfile.TarInfo(inner)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    if name.endswith(".zst"):
        Path(name).write_bytes(pa.compress(Path(name).read_bytes(), "zstd", asbytes=True))
    return name


def column(path, name="text"):
    return pa.Table.from_batches(tp.read_frames(path, origin=True))[name].to_pylist()


@pytest.mark.parametrize("room", [1 << 30, 0])
@pytest.mark.parametrize("kind", KINDS)
def test_an_archive_is_read_as_its_folder(kind, room, caplog, monkeypatch):
    monkeypatch.setattr(copies, "KEPT_BYTES", room)
    workbook = io.BytesIO()
    pd.DataFrame({"text": ["d"]}).to_excel(workbook, index=False)
    files = {
        "./set/part-10.xlsx": workbook.getvalue(),
        "./set/part-1.csv": "text\na\n",
        "./set/part-3.parquet": pd.DataFrame({"text": ["c"]}).to_parquet(),
        "./set/part-2.jsonl.gz": gzip.compress(b'{"text": "b"}'),
        "./set/notes.avro": "",
        "__MACOSX/set/._part-1.csv": "\0",
        "README.md": "",
    }
    name = pack(f"a.{kind}", files)
    assert column(name) == column(pickle.loads(pickle.dumps(expand_paths(name)))) == ["a", "b", "c", "d"]
    assert f"{name}/set also holds 'notes.avro'" in caplog.text
    assert [path.name for path in Path().iterdir()] == [name]


@pytest.mark.parametrize("kind", ["zip", "tar.gz"])
def test_members_are_named_as_the_files_of_a_folder_are(kind):
    names = ["train.csv", "dev/1.csv", "dev/[2].csv"]
    name = pack(f"a.{kind}", {inner: f"text\n{inner}\n" for inner in names})
    assert column(f"{name}/train.csv", "__file__") == [f"{name}/train.csv"]
    assert column(f"{kind[:3]}://train.csv::{name}") == column(Path(name, "train.csv")) == names[:1]
    assert column(f"{name}/dev") == column(f"*.{kind}/*/*.csv") == names[1:]
    assert column(f"{name}/dev/[2].csv") == names[2:]
    assert sorted(column(f"{name}/**/*.csv")) == sorted(names)
    with pytest.raises(
        tp.TextprepError, match=r"has no member 'test.csv'. It holds 'dev/1.csv', .*'train.csv'"
    ):
        column(f"{name}/test.csv")


def test_an_only_member_needs_no_suffix():
    assert column(pack("a.zip", {"Collection": "one\ntwo\n", "readme": ""})) == ["one", "two"]


def test_archives_in_a_folder_are_read_unless_they_may_repeat_its_tables(caplog):
    Path("set").mkdir()
    pack("set/1.zip", {"a.csv": "text\na\n"})
    pack("set/2.tar.gz", {"b.csv": "text\nb\n"})
    assert column("set") == column("set/*") == ["a", "b"]
    assert not caplog.records
    Path("set/a.csv").write_text("text\na\n")
    pd.DataFrame({"text": ["c"]}).to_csv("set/c.csv.zip", index=False)
    assert column("set") == ["a", "c"]
    assert "also holds '1.zip', '2.tar.gz', from which no rows" in caplog.text


def test_a_tar_of_classes_in_any_order_is_not_unpacked_for_each_text(monkeypatch):
    names = [f"{label}/{number}.txt" for label in ("neg", "pos") for number in range(30)]
    pack("a.tar.gz", {f"set/{name}": name for name in random.Random(0).sample(names, 60)})
    start, starts = compression._Unpacked._start, []
    monkeypatch.setattr(compression._Unpacked, "_start", lambda self: starts.append(start(self)))
    table = pa.Table.from_batches(tp.read_frames("a.tar.gz"))
    assert table["text"].to_pylist() == names
    assert table["label"].to_pylist() == ["neg"] * 30 + ["pos"] * 30
    assert len(starts) <= 3


@pytest.mark.parametrize("kind", KINDS)
def test_an_archive_that_is_cut_anywhere_gives_all_of_its_rows_or_none(kind):
    data = Path(pack(f"a.{kind}", {f"{n}.csv": f"text\nrow {n}\n" for n in range(3)})).read_bytes()
    for size in range(0, min(len(data), 3100), 128 if kind == "tar" else 17):
        Path(f"{size}.{kind}").write_bytes(data[:size])
        with pytest.raises(tp.TextprepError, match="damaged or cut short"):
            next(tp.read_frames(f"{size}.{kind}", frame_rows=1))


def test_a_damaged_member_is_refused():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.csv", "text\nfine\n")
    Path("a.zip").write_bytes(Path("a.zip").read_bytes().replace(b"fine", b"wine"))
    with pytest.raises(tp.TextprepError, match=r"a\.zip/a\.csv is damaged"):
        column("a.zip")


@pytest.mark.parametrize("kind", ["zip", "tar.gz"])
@pytest.mark.parametrize("packed", [bytes, gzip.compress])
def test_the_members_share_the_limit_on_expansion(kind, packed, monkeypatch):
    monkeypatch.setattr(contents, "EXPANSION_BYTES", 1_000_000)
    member = packed((b"a" * 999 + b"\n") * 400)
    assert len(column(pack(f"a.{kind}", {f"{n}.txt": member for n in range(2)}))) == 800
    with pytest.raises(tp.TextprepError, match="expands past the limit"):
        column(pack(f"b.{kind}", {f"{n}.txt": member for n in range(3)}))


def test_links_in_a_tar_never_lead_out_of_it(caplog):
    Path("outside.csv").write_text("text\nprivate\n")
    with tarfile.open(pack("a.tar", {"1.csv": "text\na\n"}), "a") as archive:
        for name, kind, target in [
            ("2.csv", tarfile.LNKTYPE, "1.csv"),
            ("3.csv", tarfile.SYMTYPE, "outside.csv"),
        ]:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = kind, target
            archive.addfile(info)
    assert column("a.tar") == ["a", "a"]
    assert "also holds '3.csv'" in caplog.text
    with pytest.raises(tp.TextprepError, match="is a link"):
        column("a.tar/3.csv")


def test_what_cannot_be_read_as_an_archive_is_refused_with_a_remedy():
    inner = Path(pack("a.zip", {"a.csv": "text\na\n"})).read_bytes()
    with pytest.raises(tp.TextprepError, match="an archive in an archive"):
        column(pack("b.zip", {"a.zip": inner}))
    with pytest.raises(tp.TextprepError, match=r"end its name with \.zip"):
        column(Path("a.zip").rename("a"))
    with pytest.raises(tp.TextprepError, match=r"a name that ends in \.tar"):
        column(Path(pack("a.tar.gz", {"a.csv": "text\na\n"})).rename("a.gz"))


def test_an_archive_that_changes_after_it_was_listed_is_refused():
    members = expand_paths(pack("a.tar.gz", {"a.csv": "text\na\n"}))
    pack("a.tar.gz", {"b.csv": "text\nanother row\n"})
    with pytest.raises(tp.TextprepError, match="has changed since its members were listed"):
        column(members)
    assert column("a.tar.gz") == ["another row"]
