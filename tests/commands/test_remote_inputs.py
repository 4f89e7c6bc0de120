"""Every command reads URLs, archives and partitions, and leaves no credential in what it prints or writes."""

import logging
import pickle
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import textprep as tp
from tests import tiny
from tests.command_line import run_command
from tests.servers import web_server
from textprep import pipes
from textprep.data.prepared import PreparedFiles
from textprep.frames.sources import expand_paths
from textprep.inference.given_files import WatchedFiles

SECRET = "hunter2"


@pytest.fixture
def url(tmp_path, monkeypatch, capsys, caplog):
    """Return a function from a name to its URL. Afterwards, search all output for the URL's credentials."""
    served = tmp_path / "served"
    served.mkdir()
    monkeypatch.chdir(served)
    caplog.set_level(logging.INFO, "textprep")
    tiny.write_csv(served / "train.csv", tiny.reviews(120))
    tiny.write_csv(served / "test.csv", tiny.reviews(120, seed=1))
    with zipfile.ZipFile("all.zip", "w") as archive:
        for name in ("train.csv", "test.csv"):
            archive.write(name, f"training-data/{name}")
    with web_server(served) as server:
        server.login, server.query = f"me:{SECRET}", f"sig={SECRET}"
        yield lambda name: f"{server.url.replace('//', f'//{server.login}@')}/{name}?{server.query}"
    messages = [record.getMessage() for record in caplog.get_records("call")]
    assert SECRET not in "".join([*capsys.readouterr(), *messages])
    assert not [
        file for file in tmp_path.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()
    ]


@pytest.mark.slow
def test_a_run_from_urls_is_that_from_the_files(url, tiny_model):
    options = {"model": tiny_model, "method": "ngrams"}
    tp.train("train.csv", test="test.csv", out="local", **options)
    tp.train(url("train.csv"), test=url("all.zip/*/test.csv"), out="remote", **options)
    assert Path("remote/predictions.csv").read_text() == Path("local/predictions.csv").read_text()
    assert "/train.csv?***" in Path("remote/settings.json").read_text()
    with pytest.raises(tp.TextprepError, match="Give the whole URL again"):
        tp.train(config="remote/settings.json", out="again")


@pytest.mark.parametrize(
    "command",
    [
        "inspect URL --model BASE",
        "prepare URL --model BASE --out a.parquet",
        "predict RUN URL --out a.csv",
        "evaluate RUN URL --include-seen --report a.html",
        "compare RUN RUN --on URL --include-seen",
        "select RUN POOL --count 5 --out a.csv",
        "calibrate RUN URL --out calibrated",
        pytest.param("audit URL --model BASE --out a.csv", marks=pytest.mark.slow),
        pytest.param(
            "distill RUN --texts URL --method ngrams --model BASE --out student", marks=pytest.mark.slow
        ),
        pytest.param(
            "search --train URL --model BASE --trials 1 --device cpu --out s", marks=pytest.mark.slow
        ),
    ],
    ids=lambda command: command.split()[0],
)
def test_a_command_reads_a_url(url, command, tiny_model, finished_run):
    words = {"URL": url("all.zip/training-data/test.csv"), "BASE": tiny_model, "RUN": finished_run}
    Path("pool.txt").write_text("a film\nthe plot and the cast\n")
    words["POOL"] = url("pool.txt")
    assert run_command(*(words.get(word, word) for word in command.split())) == 0


def test_mistakes_show_no_credentials(url, tiny_model, finished_run):
    assert run_command("inspect", url("train.csv"), "--model", tiny_model, "--text-column", "none") == 2
    assert run_command("predict", finished_run, url("none.csv")) == 2
    assert run_command("predict", finished_run, "test.csv", "--out", url("a.csv")) == 2
    assert run_command("train", url("train.csv"), "--out", "run") == 2
    assert run_command("train", "--train", "train.csv", "--out", url("run")) == 2
    assert not Path("http:").exists()


def test_a_list_of_urls_is_no_list_of_texts(url, finished_run):
    assert len(tp.predict(finished_run, [url("test.csv"), url("all.zip")])) == 360


def test_training_refuses_an_archive_or_partitions_that_hold_test_rows(url, tiny_model):
    table = pyarrow.csv.read_csv("train.csv").append_column("split", [["train", "test"] * 60])
    pq.write_to_dataset(table, "set", partition_cols=["split"])
    for data in ("all.zip", url("all.zip"), "set"):
        with pytest.raises(tp.TextprepError, match="meant to judge it"):
            tp.train(data, model=tiny_model, method="ngrams", out="run")


def test_a_label_may_be_a_partition(url, tiny_model):
    pq.write_to_dataset(pyarrow.csv.read_csv("train.csv"), "set", partition_cols=["label"])
    tp.train("set", model=tiny_model, method="ngrams", out="run")
    answers = tp.predict("run", "set")
    assert answers["prediction"].to_pylist() == answers["label"].to_pylist()


def test_a_prepared_file_is_known_at_a_url(url, tiny_model):
    tp.prepare("train.csv", "a.parquet", model=tiny_model)
    assert PreparedFiles.among(url("a.parquet")).has_intact_ids()


def test_an_archive_is_not_replaced_by_the_answers_to_its_member(url, finished_run):
    Path("a.csv").hardlink_to("all.zip")
    with pytest.raises(tp.TextprepError, match="is also the input"):
        tp.predict(finished_run, "all.zip/*/test.csv", "a.csv", overwrite=True)


def test_a_job_tells_members_and_versions_apart(url):
    def contents(name):
        return WatchedFiles(expand_paths(name)).contents

    before = contents(url("test.csv"))
    assert contents(url("test.csv")) == before
    Path("test.csv").write_bytes(Path("test.csv").read_bytes().swapcase())
    assert contents(url("test.csv")) != before
    assert contents("all.zip/*/train.csv") != contents("all.zip/*/test.csv")


def test_a_source_with_credentials_can_be_sent_to_a_worker(url):
    login = {"headers": {"Authorization": "Basic bWU6aHVudGVyMg=="}}
    source = pipes.FrameSource(url("all.zip").replace(f"me:{SECRET}@", ""), storage_options=login)
    assert SECRET not in repr(source)
    assert len(pa.Table.from_batches(pickle.loads(pickle.dumps(source)))) == 240
