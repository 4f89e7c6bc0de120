"""What textprep does differently on Windows and macOS, tested on every system by taking that branch."""

import gc
import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pyarrow.parquet as pq
import pytest
from safetensors.torch import load_file

import textprep as tp
from tests import searches, tiny
from tests.systems import shell_words
from textprep import errors
from textprep.base.hub import ModelFiles
from textprep.model import heap, loading
from textprep.tuning import processes

WRITER = f"textprep {tp.__version__}"


def test_piped_output_is_utf8_whatever_the_systems_encoding(tmp_path):
    rows = [(text, label.replace("good", "très bon")) for text, label in tiny.reviews(20)]
    file = tiny.write_csv(tmp_path / "reviews.csv", rows)
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONIOENCODING"}
    command = [sys.executable, "-m", "textprep", "inspect", file]
    printed = subprocess.check_output(command, env=environment | ascii_locale).decode("utf-8")
    assert "très bon" in printed
    assert "█" in printed


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists all of a process's mapped files")
@pytest.mark.parametrize("kind", ["roberta", "electra"], ids=["our encoder", "through transformers"])
def test_on_windows_a_loaded_model_does_not_hold_its_file(kind, tmp_path, monkeypatch):
    def is_mapped():
        return str(weights) in {one.path for one in psutil.Process().memory_maps()}

    folder = tiny.save_other_encoder(tmp_path / "model", kind)
    weights = folder / "model.safetensors"
    monkeypatch.setattr(loading, "sys", SimpleNamespace(platform="win32"))
    held = [loading.load_classifier(ModelFiles.resolve(folder), 2, keep_head=False)]
    gc.collect()
    assert not is_mapped()
    held.append(load_file(weights))
    assert is_mapped()


def test_without_hard_links_a_replaced_model_folder_keeps_the_users_file(train, tmp_path, monkeypatch):
    def refuse(*paths, **options):
        raise PermissionError("This file system has no hard links.")

    monkeypatch.setattr(os, "link", refuse)
    train(max_steps=2)
    notes = tmp_path / "run" / "model" / "notes.txt"
    notes.write_text("mine")
    train(max_steps=2, overwrite=True)
    assert notes.read_text(encoding="utf-8") == "mine"
    assert len(tp.predict(tmp_path / "run", ["a warm film"])) == 1


def test_without_glibc_the_allocator_is_left_alone(monkeypatch):
    opened = []
    monkeypatch.setattr(heap, "platform", SimpleNamespace(libc_ver=lambda: ("", "")))
    monkeypatch.setattr(heap, "ctypes", SimpleNamespace(CDLL=opened.append))
    with heap.reusing_freed_memory():
        pass
    assert not opened


def test_without_fork_a_search_spawns_its_trials(tiny_model, reviews_csv, tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "sys", SimpleNamespace(platform="darwin", modules=sys.modules))
    assert processes._context("cpu").get_start_method() == "spawn"
    out = tmp_path / "ma recherche d'été"
    searches.search(tiny_model, reviews_csv, out, trials=1)
    assert [trial["status"] for trial in searches.trials_of(out)] == ["complete"]
    assert json.loads((out / "search.json").read_text(encoding="utf-8"))["written_by"] == WRITER


def test_paths_may_have_spaces_and_accents(tmp_path):
    folder = tmp_path / "Données de José 数据"
    model = tiny.save_roberta(folder / "modèle de base")
    file = tiny.write_csv(folder / "avis d'été.csv", tiny.reviews(60))
    run = folder / "première course"
    tp.train(file, out=run, model=model, max_steps=2, quiet=True)
    tp.predict(run, file, out=folder / "réponses.parquet", quiet=True)
    answers = pq.read_table(folder / "réponses.parquet")
    assert answers["prediction"].equals(tp.predict(run, file)["prediction"])
    export = shutil.copytree(tiny.SAMPLES / "onnx-roberta", folder / "modèle exporté")
    assert tp.predict(export, file).equals(tp.predict(tiny.SAMPLES / "onnx-roberta", file))


def test_stored_files_name_the_release_that_wrote_them(train, tiny_model, reviews_csv, tmp_path):
    train(max_steps=2, callbacks=[lambda event: event.step == 1 and event.stop()])
    run = tmp_path / "run"
    tp.build_vocab([["a", "b"]]).save(tmp_path / "vocab.json")
    tp.prepare(reviews_csv, tmp_path / "prepared.parquet", model=tiny_model)
    stored = [
        run / "metrics.json",
        run / "settings.json",
        run / "model/textprep.json",
        tmp_path / "vocab.json",
    ]
    for file in [*stored, max(run.rglob("state.json"))]:
        assert json.loads(file.read_text(encoding="utf-8"))["written_by"] == WRITER, file
    assert WRITER in str(pq.read_metadata(tmp_path / "prepared.parquet").metadata)
    assert f"{WRITER} wrote this report" in (run / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("system", "word", "expected"),
    [
        ("nt", r"C:\data\old.csv", r"C:\data\old.csv"),
        ("nt", r"C:\My data\old.csv", r'"C:\My data\old.csv"'),
        ("nt", "|", '"|"'),
        ("nt", '{"pattern": "^"}', '"{""pattern"": ""^""}"'),
        ("nt", "C:\\My data\\", r'"C:\My data\\"'),
        ("posix", "|", "'|'"),
    ],
)
def test_a_suggested_command_is_quoted_for_the_systems_shell(system, word, expected, monkeypatch):
    monkeypatch.setattr(errors, "os", SimpleNamespace(name=system))
    assert errors.for_shell(word) == expected


def test_this_systems_shell_gives_a_quoted_word_back():
    words = [
        "old.csv",
        "|",
        "a&b c",
        "it's",
        '[{"pattern": "^", "new": "\\""}]',
        "C:\\My data\\",
        "Größe,ä ö",
    ]
    assert shell_words(" ".join(map(errors.for_shell, words))) == words
