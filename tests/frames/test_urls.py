"""A URL gives the rows that the local file gives, or an error, and never shows a credential."""

import gc
import gzip
import multiprocessing
import pickle
import random
import shutil
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import textprep as tp
from tests.servers import HubHandler, s3_server, web_server
from tests.systems import needs_fork
from textprep.base.urls import masked
from textprep.frames import contents, drivers
from textprep.frames.sources import expand_paths
from textprep.frames.writing import write_frames

RNG = random.Random(0)
LARGE = pa.table(
    {"text": [f"row {RNG.randbytes(50).hex()}" for _ in range(6000)], "label": ["a", "b"] * 3000}
)


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(drivers, "RETRY_SECONDS", [0, 0])
    with web_server(tmp_path) as server:
        yield server


def read(path, **options):
    return pa.Table.from_batches(tp.read_frames(path, **options))


def failure(path, **options):
    """Return all that Python would print of the error, with its causes."""
    with pytest.raises(tp.TextprepError) as raised:
        read(path, **options)
    return "".join(traceback.format_exception(raised.value, limit=0))


def data_set():
    """Write a few of each kind of input, and return the names that should find them."""
    table = pd.DataFrame({"text": ["café au lait", "so dull"], "label": ["a", "b"]})
    for folder in ("set/shards", "set/classes/a", "set/classes/b"):
        Path(folder).mkdir(parents=True)
    for number in (10, 2):
        table.assign(part=number).to_json(f"set/shards/part {number}.jsonl.gz", orient="records", lines=True)
    table.to_excel("set/a.xlsx", index=False)
    table.to_parquet("set/hive", partition_cols=["label"])
    pq.write_table(LARGE, "set/large.parquet")
    LARGE.to_pandas().to_csv("set/large.csv", index=False)
    Path("set/classes/a/1.txt").write_text("one")
    Path("set/classes/b/1.txt").write_text("two")
    shutil.make_archive("set/hive", "gztar", "set", "hive")
    shutil.move(shutil.make_archive("all", "zip", "set"), "set")
    return [
        *["a.xlsx", "large.parquet", "large.csv", "shards", "shards/", "shards/part*.gz", "**/part 2.*"],
        *["shards/part [12].jsonl.gz", "hive", "hive/*/*.parquet", "hive.tar.gz", "classes"],
        *["all.zip/large.parquet", "*.zip/shards/*.gz"],
    ]


def assert_same_rows(root, names, **options):
    for name in names:
        remote, local = read(f"{root}/{name}", **options), read(f"set/{name}")
        columns = [column for column in local.column_names if column != "file"]
        assert remote.select(columns) == local.select(columns), name


@pytest.mark.parametrize(("has_ranges", "framing"), [(True, "length"), (False, "length"), (False, "chunked")])
def test_a_web_server_gives_the_rows_of_its_files(web, has_ranges, framing):
    web.has_ranges, web.framing = has_ranges, framing
    assert_same_rows(f"{web.url}/set", data_set())


@pytest.mark.slow
def test_s3_gives_the_rows_of_its_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with s3_server() as options:
        names, s3 = data_set(), fsspec.filesystem("s3", skip_instance_cache=True, **options)
        s3.mkdir("bucket")
        s3.put("set", "bucket/set", recursive=True)
        assert_same_rows("s3://bucket/set", names, storage_options=options)
        s3.copy("bucket/set/shards/part 2.jsonl.gz", "bucket/set/shards/part 3.jsonl.gz")
        assert len(read("s3://bucket/set/shards", storage_options=options)) == 6  # No listing is stale.
        assert read(s3.sign("bucket/set/large.parquet")) == LARGE
        for url in ("s3://bucket/none.csv", "s3://none/a.csv", "s3://bucket/none/*.csv"):
            assert f"There is no file {url}" in failure(url, storage_options=options)
        assert "hunter2" not in failure("s3://me:hunter2/more@bucket/a.csv", storage_options=options)


@pytest.mark.slow
@pytest.mark.parametrize("revision", ["", "@main"])
def test_a_stand_in_for_the_hub_gives_the_rows_of_its_files(tmp_path, monkeypatch, revision):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    with web_server(tmp_path / "set", HubHandler) as hub:
        options = {"endpoint": hub.url, "token": False}
        assert_same_rows(f"hf://datasets/me/set{revision}", data_set(), storage_options=options)


@pytest.mark.parametrize("name", ["a.parquet", "a.zip/small.csv"])
def test_parquet_and_zip_are_read_by_ranges(web, name):
    Path("set").mkdir()
    pq.write_table(pa.concat_tables([LARGE] * 12), "set/a.parquet", row_group_size=1000)
    Path("set/small.csv").write_text("text\nfine\n")
    shutil.make_archive("a", "zip", "set")
    shutil.move("set/a.parquet", ".")
    assert len(next(tp.read_frames(f"{web.url}/{name}", frame_rows=1))) == 1
    assert web.sent_bytes < Path(name.partition("/")[0]).stat().st_size / 4


@pytest.mark.parametrize(("has_ranges", "framing"), [(True, "length"), (False, "length"), (False, "chunked")])
@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_dropped_connection_is_tried_again_and_then_refused(web, name, has_ranges, framing):
    write_frames(LARGE.to_batches(), name)
    web.has_ranges, web.framing, web.drops = has_ranges, framing, 2
    assert read(f"{web.url}/{name}") == LARGE
    assert web.drops == 0
    web.drops = 100
    assert f"Cannot read {web.url}/{name}" in failure(f"{web.url}/{name}")


def test_a_body_with_no_stated_end_must_show_its_end_itself(web):
    web.has_ranges, web.framing = False, "close"
    for name in ("a.csv", "a.csv.gz"):
        write_frames(LARGE.to_batches(), name)
    assert "does not say where the file ends" in failure(f"{web.url}/a.csv")
    assert read(f"{web.url}/a.csv.gz") == LARGE
    web.drops = 100
    assert "damaged or cut short" in failure(f"{web.url}/a.csv.gz")


def test_a_file_that_changes_between_its_ranges_is_refused(web):
    def write(table):
        pq.write_table(table, "a.parquet", row_group_size=1000, compression="none", use_dictionary=False)

    write(LARGE)
    frames = tp.read_frames(f"{web.url}/a.parquet", frame_rows=10)
    next(frames)
    write(LARGE.set_column(1, "label", [["b", "a"] * 3000]))
    with pytest.raises(tp.TextprepError, match="changed while it was read"):
        list(frames)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_leaves_its_parents_connections_working(web, monkeypatch):
    def work():
        read(f"{web.url}/a.csv")
        gc.collect()

    monkeypatch.setattr(drivers, "RETRY_SECONDS", [])
    Path("a.csv").write_text("text\nfine\n")
    read(f"{web.url}/a.csv")
    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join(30)
    assert worker.exitcode == 0
    threads = ThreadPoolExecutor(1)
    assert len(threads.submit(read, f"{web.url}/a.csv").result(timeout=30)) == 1
    threads.shutdown()


def test_a_web_page_is_not_taken_for_a_table(web):
    Path("a.csv").write_text("<html>\nPlease log in.\n</html>\n")
    assert "gives a web page" in failure(f"{web.url}/a.csv")


def test_the_limit_on_expansion_holds_at_a_url(web, monkeypatch):
    monkeypatch.setattr(contents, "EXPANSION_BYTES", 1000)
    Path("a.txt.gz").write_bytes(gzip.compress(b"a\n" * 200_000))
    assert "a.txt.gz expands past the limit" in failure(f"{web.url}/a.txt.gz")


def test_credentials_are_used_but_never_shown(web, caplog):
    Path("set").mkdir()
    Path("set/a.csv").write_text("text\nfine\n")
    Path("set/b.avro").write_text("")
    shutil.make_archive("a", "zip", "set")
    web.login, web.query = "me:hunter2", "sig=hunter2%2Fhunter2%3D&e=1"
    root = web.url.replace("//", "//me:hunter2@")
    for name in ("set/a.csv", "a.zip", "a.zip/a.csv"):
        url = f"{root}/{name}?{web.query}"
        [file] = expand_paths(url, storage_options={"headers": {"X-Token": "hunter2"}})
        table = read(pickle.loads(pickle.dumps(file)), origin=True)
        assert table["__file__"][0].as_py() in (f"{web.url}/set/a.csv", f"{web.url}/a.zip/a.csv")
        assert "hunter2" not in f"{file} {file!r} {caplog.text}"
    assert "b.avro" in caplog.text
    wrong = [f"{root}/{name}?{web.query}" for name in ("none.csv", "a.zip/none.csv", "set/b.avro")]
    for url in [*wrong, Path(wrong[0]), f"simplecache::{wrong[0]}", f"none{wrong[0]}"]:
        assert "hunter2" not in failure(url)
    for status, advice in [(403, "Check your credentials"), (500, "HTTP status 500")]:
        web.status = status
        message = failure(wrong[0])
        assert advice in message
        assert "hunter2" not in message


def test_storage_options_and_fsspecs_own_settings_reach_the_driver(web, monkeypatch):
    Path("a.csv").write_text("text\nfine\n")
    web.login, options = "me:pw", {"headers": {"Authorization": "Basic bWU6cHc="}}
    assert "HTTP status 403" in failure(f"{web.url}/a.csv")
    assert len(read(f"{web.url}/a.csv", storage_options=options)) == 1
    monkeypatch.setitem(fsspec.config.conf, "http", options)
    assert len(read(f"{web.url}/a.csv")) == 1


def test_a_drivers_own_words_are_cleared_of_credentials(monkeypatch):
    class Talkative(fsspec.AbstractFileSystem):
        def info(self, path):
            raise PermissionError(f"{self.storage_options} failed at https://mirror/a?sig=swordfish")

    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "talk", Talkative)
    message = failure("talk://bucket/a.csv", storage_options={"client": {"token": "hunter2"}})
    assert "{'token': '***'}} failed at https://mirror/a?***. Check your credentials." in message


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p@ss@host:8000/a@b.csv?sig=1", "https://***@host:8000/a@b.csv?***"),
        ("https://token@host/a.csv", "https://***@host/a.csv"),
        ("s3://key:se/cret@bucket/a.csv", "s3://***@bucket/a.csv"),
        ("zip://a.csv::https://host/a.zip?sig=a://b", "zip://a.csv::https://host/a.zip?***"),
        ("az://container/a.csv?sv=1&sig=2", "az://container/a.csv?***"),
        ("https://host:8000/a@b.csv", None),
        ("hf://datasets/me/set@main/part-?.csv", None),
        ("abfs://container@account/a.csv", None),
        ("C://data/what?a=1@b", None),
        (r"C:\data\what?a=1@b", None),
        (r"https:\me:pass@host:8000\a.csv?sig=1", "https:/***@host:8000/a.csv?***"),
    ],
)
def test_only_what_may_be_a_credential_is_masked(url, shown):
    assert masked(url) == masked(masked(url)) == (shown or url)


@pytest.mark.parametrize(
    ("scheme", "module", "extra"),
    [("s3", "s3fs", "s3"), ("gs", "gcsfs", "gcs"), ("https", "aiohttp", "http")],
)
def test_a_missing_driver_names_its_install_command(scheme, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install ".[{extra}]"' in failure(f"{scheme}://127.0.0.1/a.csv")


def test_a_file_url_is_a_local_path_and_no_url_is_an_output(tmp_path):
    (tmp_path / "a b.csv").write_text("text\nfine\n")
    assert expand_paths((tmp_path / "a b.csv").as_uri()) == [tmp_path / "a b.csv"]
    with pytest.raises(tp.TextprepError, match="only reads from URLs"):
        write_frames([], "s3://bucket/a.csv")
