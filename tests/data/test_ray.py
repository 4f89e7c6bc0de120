"""One real Ray instance, started as `prepare --ray` starts it: on loopback, with nothing reported."""

import gzip
import ipaddress
import json
import logging
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import textprep as tp
from tests import tiny
from tests.pages import ROOT
from tests.servers import web_server
from tests.systems import RAY_TOKEN
from textprep.data.ray_cluster import connection

ray = pytest.importorskip("ray")

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]


@pytest.fixture(scope="module")
def cluster():
    # Not pytest's folder: a socket's path must be short.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as logs,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("RAY_TMPDIR", logs)
        patch.setenv("RAY_AUTH_TOKEN", RAY_TOKEN)  # Or Ray would keep one in the home folder.
        patch.setenv("RAY_OVERRIDE_RESOURCES", json.dumps({"CPU": 2, "object_store_memory": 200 * 2**20}))
        with connection(True):
            yield ray.get_runtime_context().gcs_address
    assert not ray.is_initialized()


@pytest.fixture
def folder(tmp_path):
    """Files of unequal size, in several formats, with their columns in two orders."""
    folder = tmp_path / "reviews"
    folder.mkdir()
    tiny.write_csv(folder / "part-1.csv", tiny.reviews(40_000))
    tiny.write_csv(folder / "part-2.csv", [])
    (folder / "part-3.csv").write_bytes("Label;Text\n01;un café\nbad;\n;\nbad;NA\n".encode("cp1252"))
    (folder / "part-4.jsonl.gz").write_bytes(gzip.compress(b'{"text": null, "label": 7}\n' * 3))
    for number in range(5, 12):
        texts, labels = zip(*tiny.reviews(number, seed=number), strict=True)
        pq.write_table(pa.table({"text": texts, "label": labels}), folder / f"part-{number}.parquet")
    return folder


def assert_same_file(first, second):
    assert pq.read_table(first).equals(pq.read_table(second), check_metadata=True)
    assert pq.read_metadata(first).num_row_groups == pq.read_metadata(second).num_row_groups


def warnings(caplog):
    return {
        r.getMessage()
        for r in caplog.records
        if r.name.startswith("textprep") and r.levelno >= logging.WARNING
    }


def test_prepare_gives_the_local_file_and_warnings(cluster, folder, tmp_path, tiny_model, caplog):
    options = {"model": tiny_model, "max_length": 8, "keep": "tail"}
    rows = tp.prepare(folder, tmp_path / "local.parquet", **options)
    local_warnings = warnings(caplog)
    caplog.clear()

    assert tp.prepare(folder, tmp_path / "ray.parquet", ray=True, **options) == rows == 40_062
    assert_same_file(tmp_path / "local.parquet", tmp_path / "ray.parquet")
    assert warnings(caplog) == local_warnings
    assert len(local_warnings) == 2  # The encoding, and the rows with no text.


def test_workers_read_the_partitions_in_an_archive_at_a_url(cluster, tmp_path, tiny_model):
    texts, labels = zip(*tiny.reviews(20), strict=True)
    pq.write_to_dataset(pa.table({"text": texts, "label": labels}), tmp_path / "set", ["label"])
    shutil.make_archive(tmp_path / "a", "zip", tmp_path / "set")
    tp.prepare(tmp_path / "set", tmp_path / "local.parquet", model=tiny_model)
    with web_server(tmp_path) as server:
        server.login = "me:hunter2"
        url = server.url.replace("//", f"//{server.login}@")
        tp.prepare(f"{url}/a.zip", tmp_path / "ray.parquet", ray=True, model=tiny_model)
    assert_same_file(tmp_path / "local.parquet", tmp_path / "ray.parquet")


def test_pairs_and_other_columns_keep_their_types(cluster, tmp_path, tiny_model):
    table = pa.table(
        {
            "premise": ["a warm film", "the plot is dull"],
            "hypothesis": ["very lovely", "the cast"],
            "when": pa.array([0, None], pa.timestamp("ms", "UTC")),
            "notes": [{"tags": ["a"]}, None],
            "nothing": pa.nulls(2),
        }
    )
    files = [tmp_path / "b.parquet", tmp_path / "a.parquet"]
    pq.write_table(table, files[0])
    pq.write_table(table.take([1, 0]), files[1])
    tp.prepare(files, tmp_path / "local.parquet", model=tiny_model)
    tp.prepare(files, tmp_path / "ray.parquet", model=tiny_model, ray=True)
    assert_same_file(tmp_path / "local.parquet", tmp_path / "ray.parquet")


def test_the_earliest_faulty_file_gives_the_local_error(cluster, folder, tmp_path, tiny_model):
    (folder / "part-6.csv").write_text("text,stars\nfine film,3\n")
    (folder / "part-9.jsonl").write_text("{broken\n")
    messages = []
    for on_ray in (False, True):
        with pytest.raises(tp.TextprepError, match=r"part-6\.csv has the columns") as failure:
            tp.prepare(folder, tmp_path / "out.parquet", model=tiny_model, ray=on_ray)
        messages.append(str(failure.value))
    assert messages[0] == messages[1]
    assert list(tmp_path.iterdir()) == [folder]


def code_with(page, *words):
    blocks = re.findall(r"^```py(?:thon)?\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    return "".join(block for block in blocks if any(word in block for word in words))


def test_the_documented_preprocess_runs_in_map_batches(cluster, tmp_path, roberta):
    texts = ["fine", "a <pad> b", None, "", "café " * 300]
    (tmp_path / "reviews").mkdir()
    pq.write_table(pa.table({"row": range(len(texts)), "text": texts}), tmp_path / "reviews" / "a.parquet")
    page = (ROOT / "docs/guides/work-with-large-data.md").read_text(encoding="utf-8")
    code = code_with(page, "def preprocess", "import ray")
    exec(re.sub(r'"(\w+)/"', lambda name: repr(str(tmp_path / name[1])), code), {"__name__": "__main__"})

    ids = pq.read_table(tmp_path / "tokenized").sort_by("row")["input_ids"].to_pylist()
    assert ids[:4] == [[0, 35093, 2], [0, 102, 28696, 19320, 15698, 741, 2], None, [0, 2]]
    assert ids == tp.encode(texts, roberta, max_length=256).to_pylist()


def test_the_command_joins_a_cluster_by_its_address(cluster, tmp_path, tiny_model):
    tiny.write_csv(tmp_path / "a.csv", tiny.reviews(5))
    command = ["prepare", "a.csv", "--out", "ray.parquet", "--model", tiny_model, "--ray", cluster]
    subprocess.run([sys.executable, "-m", "textprep", *command], cwd=tmp_path, check=True)
    tp.prepare(tmp_path / "a.csv", tmp_path / "local.parquet", model=tiny_model)
    assert_same_file(tmp_path / "local.parquet", tmp_path / "ray.parquet")


def test_ray_stays_on_loopback_and_reports_nothing(cluster):
    assert ray.get(ray.remote(lambda: os.environ["RAY_USAGE_STATS_ENABLED"]).remote()) == "0"
    commands, hosts = [], set()
    for process in psutil.Process().children(recursive=True):
        try:
            commands += process.cmdline()
            hosts |= {end.ip for link in process.net_connections() for end in (link.laddr, link.raddr) if end}
        except psutil.NoSuchProcess:
            continue
    assert any(word.endswith(("raylet", "raylet.exe")) for word in commands)
    assert not any(word.endswith("dashboard.py") for word in commands)
    assert hosts
    assert all(ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts)


def test_a_second_cluster_is_refused(cluster):
    with pytest.raises(tp.TextprepError, match="already connected"), connection(cluster):
        pass


@pytest.mark.parametrize("form", ["127.0.0.1:{}", "ray://127.0.0.1:{}", "{}"])
def test_a_wrong_address_is_refused(form):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = form.format(deaf.getsockname()[1])
        with pytest.raises(tp.TextprepError, match="Cannot join"), connection(address):
            pass


def test_standard_input_is_refused(tmp_path):
    with pytest.raises(tp.TextprepError, match="cannot read a pipe"):
        tp.prepare("-", tmp_path / "out.parquet", ray=True)


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray.data", None)
    with pytest.raises(tp.TextprepError, match=r'pip install "\.\[ray\]"'):
        tp.prepare("a.csv", tmp_path / "out.parquet", ray=True)


def test_the_documented_classifier_runs_in_map_batches(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tp.train(tiny.write_csv(tmp_path / "tickets.csv", tiny.reviews(40)), out="run", method="ngrams")
    texts = [text for text, _ in tiny.reviews(50, seed=1)]
    (tmp_path / "texts").mkdir()
    pq.write_table(pa.table({"row": range(50), "text": texts}), tmp_path / "texts" / "a.parquet")
    page = (ROOT / "docs/guides/predict-and-ship.md").read_text(encoding="utf-8")
    code = code_with(page, "import ray")
    exec(re.sub(r'"(\w+)/"', lambda name: repr(str(tmp_path / name[1])), code), {"__name__": "__main__"})

    answers = pq.read_table(tmp_path / "answers").sort_by("row")
    assert answers["prediction"].to_pylist() == tp.predict("run", texts)["prediction"].to_pylist()
