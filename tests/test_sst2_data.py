import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import close_session, constants

from textprep.base import download
from textprep.errors import TextprepError
from textprep.sst2 import load_sst2

ROWS = {
    "train": [('"so dull', 0), ("NA", 1), (' a 7" flop , café', 0)],
    "dev": [("007", 1), ("1e3", 0)],
}
SCHEMA = pa.schema({"text": pa.string(), "label": pa.int64()})


def tsv(split):
    return ("sentence\tlabel\n" + "".join(f"{text} \t{label}\n" for text, label in ROWS[split])).encode()


def zipped(prefix):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for split in ROWS:
            archive.writestr(f"{prefix}{split}.tsv", tsv(split))
    return content.getvalue()


def hub_file(rows):
    texts, labels = zip(*rows, strict=True)
    content = io.BytesIO()
    columns = {"idx": range(len(rows)), "sentence": [f"{text} " for text in texts]}
    pq.write_table(pa.table(columns | {"label": pa.array(labels, pa.int32())}), content)
    return content.getvalue()


ZIP = zipped("SST-2/")
GLUE = {"train.tsv": tsv("train"), "dev.tsv": tsv("dev")}
HUB = {
    "train-00000-of-00002.parquet": hub_file(ROWS["train"][:2]),
    "train-00001-of-00002.parquet": hub_file(ROWS["train"][2:]),
    "validation-00000-of-00001.parquet": hub_file(ROWS["dev"]),
    "test-00000-of-00001.parquet": hub_file([("hidden", -1)]),
}


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def assert_is_the_data(splits):
    assert (splits.name, splits.is_sample) == ("SST-2", False)
    for split, rows in ROWS.items():
        table = getattr(splits, split)
        assert table.schema == SCHEMA
        assert [(row["text"], row["label"]) for row in table.to_pylist()] == rows


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        fault = self.server.fault if self.server.requests <= self.server.faulty_requests else None
        if fault == "silent":
            self.rfile.read()  # Returns when the client gives up.
        elif fault in ("404", "503"):
            self.send_error(int(fault))
        else:
            self.send_response(200)
            self.send_header("Content-Length", str(len(ZIP)))
            self.end_headers()
            self.wfile.write({None: ZIP, "corrupt": ZIP[::-1], "cut short": ZIP[:100]}[fault])

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TEXTPREP_OFFLINE", "1")
    monkeypatch.setenv("TEXTPREP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def mirror(cache, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.requests, server.fault, server.faulty_requests = 0, None, 99
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("TEXTPREP_SST2_URL", f"http://127.0.0.1:{server.server_port}/SST-2.zip")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        # Without the real address, not even a bug can reach it.
        monkeypatch.delattr(download, "URL")
        monkeypatch.setattr(download, "MD5", hashlib.md5(ZIP).hexdigest())
        monkeypatch.setattr(download, "RETRY_SECONDS", [0, 0])
        monkeypatch.delenv("TEXTPREP_OFFLINE")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        close_session()  # A new one reads no_proxy.
        yield server
        server.shutdown()
    close_session()


@pytest.mark.parametrize(
    ("folder", "files", "given"),
    [
        ("", GLUE, ""),
        ("SST-2", GLUE, ""),
        ("", {"SST-2.zip": ZIP}, "SST-2.zip"),
        ("", {"SST-2.zip": ZIP}, ""),
        ("", {"flat.zip": zipped("")}, "flat.zip"),
        ("", HUB, ""),
        ("data", HUB, ""),
    ],
)
def test_every_layout_gives_the_same_tables(tmp_path, folder, files, given):
    write(tmp_path / folder, files)
    assert_is_the_data(load_sst2(str(tmp_path / given)))


@pytest.mark.parametrize(
    ("files", "given", "message"),
    [
        ({}, "missing", "no such file or folder"),
        ({}, "", "does not hold both"),
        ({"train.tsv": tsv("train")}, "", "does not hold both"),
        (GLUE, "train.tsv", "not a zip file"),
        ({"SST-2.zip": ZIP[:100]}, "SST-2.zip", "not a zip file"),
        (GLUE | {"dev.tsv": b"index\tsentence\n0\tfine\n"}, "", "dev.tsv: its columns are"),
        (GLUE | {"dev.tsv": b"sentence\tlabel\nfine\t-1\n"}, "", "dev.tsv: it has the label -1"),
        (GLUE | {"dev.tsv": b"sentence\tlabel\nfine\t\n"}, "", "dev.tsv: it has the label None"),
        (GLUE | {"dev.tsv": b"sentence\tlabel\n"}, "", "dev.tsv: it has no rows"),
        (GLUE | {"dev.tsv": b"sentence\tlabel\ncaf\xe9\t1\n"}, "", "dev.tsv: .*UTF"),
        (HUB | {"train-00000-of-00002.parquet": b"a pointer file"}, "", "train-00000-of-00002.parquet: "),
    ],
)
def test_a_wrong_data_dir_never_falls_back(tmp_path, files, given, message):
    write(tmp_path, files)
    with pytest.raises(TextprepError, match=f"{message}.*--data-dir"):
        load_sst2(tmp_path / given, allow_sample=True)


def test_the_download_happens_once_and_then_works_offline(mirror, cache, monkeypatch):
    assert_is_the_data(load_sst2(allow_sample=True))
    assert_is_the_data(load_sst2())
    monkeypatch.setenv("TEXTPREP_OFFLINE", "1")
    assert_is_the_data(load_sst2())
    assert mirror.requests == 1
    assert [file.name for file in cache.iterdir()] == ["SST-2.zip"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [("corrupt", "damaged"), ("cut short", "100 bytes"), ("404", "Not Found"), ("silent", "timed out")],
)
def test_a_failed_download_leaves_nothing_behind(mirror, cache, monkeypatch, fault, message):
    mirror.fault = fault
    if fault == "silent":
        monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.05)
    with pytest.raises(TextprepError, match=f"{message}.*--data-dir.*--allow-sample"):
        load_sst2()
    assert load_sst2(allow_sample=True).is_sample
    assert list(cache.glob("*")) == []


@pytest.mark.parametrize("fault", ["503", "cut short"])
def test_a_passing_fault_is_retried(mirror, fault):
    mirror.fault, mirror.faulty_requests = fault, 2
    assert_is_the_data(load_sst2())
    assert mirror.requests == 3


def test_the_mirror_may_be_a_file(mirror, tmp_path, monkeypatch):
    write(tmp_path, {"copy.zip": ZIP})
    monkeypatch.setenv("TEXTPREP_SST2_URL", (tmp_path / "copy.zip").as_uri())
    assert_is_the_data(load_sst2())


def test_a_damaged_cache_is_replaced(mirror, cache, caplog):
    write(cache, {"SST-2.zip": zipped("")})
    assert_is_the_data(load_sst2())
    assert (cache / "SST-2.zip").read_bytes() == ZIP
    assert "damaged" in caplog.text


def test_an_unusable_cache_names_its_variable(mirror, cache):
    cache.write_text("a file in the folder's place")
    with pytest.raises(TextprepError, match="TEXTPREP_CACHE"):
        load_sst2()


@pytest.mark.parametrize("switch", ["TEXTPREP_OFFLINE", "HF_HUB_OFFLINE"])
def test_an_offline_switch_stops_the_download(mirror, monkeypatch, switch):
    monkeypatch.setenv(switch, "1")
    with pytest.raises(TextprepError, match=f"{switch}.*--data-dir.*--allow-sample"):
        load_sst2()
    assert mirror.requests == 0


def test_the_default_cache_is_the_users(tmp_path, monkeypatch):
    monkeypatch.delenv("TEXTPREP_CACHE")
    for variable in ("XDG_CACHE_HOME", "LOCALAPPDATA"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert download.cache_folder() == tmp_path / "textprep"


def test_the_sample_is_balanced_and_never_passes_for_sst2(caplog):
    sample = load_sst2(allow_sample=True)
    assert sample.is_sample
    assert "not SST-2" in sample.name
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert "NOT on SST-2" in caplog.text
    for table, rows in [(sample.train, 320), (sample.dev, 80)]:
        assert table.schema == SCHEMA
        assert sorted(table["label"].to_pylist()) == [0] * (rows // 2) + [1] * (rows // 2)
    assert len({*sample.train["text"].to_pylist(), *sample.dev["text"].to_pylist()}) == 400


def test_real_sst2_is_read_whole_and_shares_no_row_with_the_sample(data_dir):
    def letters(splits):
        texts = splits.train["text"].to_pylist() + splits.dev["text"].to_pylist()
        return {"".join(filter(str.isalpha, text.lower())) for text in texts}

    real = load_sst2(data_dir)
    assert (real.train.num_rows, real.dev.num_rows) == (67_349, 872)
    assert not any(text.endswith(" ") for text in real.dev["text"].to_pylist())
    assert not letters(real) & letters(load_sst2(allow_sample=True))
