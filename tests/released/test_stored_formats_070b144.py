"""What commit 070b144 stored still opens, and gives the answers that it gave."""

import json
import pickle
import shutil
from pathlib import Path

import pytest

import textprep as tp
from tests.command_line import run_command
from tests.released import make_samples as first, make_samples_070b144 as made
from tests.released.checking import (
    assert_matches,
    assert_predicts,
    assert_predicts_in_int8,
    read_json,
    unpack,
)

HERE = Path(__file__).parent
ANSWERS = read_json(HERE / "samples-070b144/answers.json")


@pytest.fixture(autouse=True)
def in_a_copy_of_the_samples(tmp_path, monkeypatch):
    folder = unpack(HERE / "samples-070b144", tmp_path.resolve() / "samples")
    for name in made.BORROWED:
        source = HERE / "samples" / name
        (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / name)
    monkeypatch.chdir(folder)


@pytest.mark.parametrize("model", [name for name in ANSWERS["models"] if name != "onnx-int8"])
def test_a_model_predicts_and_scores_as_it_did(model):
    recorded = ANSWERS["models"][model]
    assert_predicts(model, recorded["predictions"])
    assert_matches(tp.evaluate(model, recorded["data"]), recorded["scores"])


def test_an_int8_export_predicts_as_it_did():
    assert_predicts_in_int8("onnx-int8", ANSWERS["models"]["onnx-int8"]["predictions"])


def test_a_model_abstains_as_it_did():
    assert_matches(tp.predict("run-with-test", first.TEXTS, abstain=0.2).to_pydict(), ANSWERS["abstaining"])


@pytest.mark.parametrize("how", ["the first call", "--out alone"])
@pytest.mark.parametrize("name", made.RUNS)
def test_an_unfinished_run_resumes_from_its_checkpoint(name, how):
    run = Path(f"unfinished-{name}")
    recorded = ANSWERS["runs"][name]
    first_entry = (run / "log.jsonl").read_text().splitlines()[0]
    if how == "the first call":
        made.train(name, run, resume=True)
    else:
        assert run_command("distill" if name == "student" else "train", "--out", run, "--resume") == 0
    # A run that started afresh would have logged its own seconds.
    assert json.loads((run / "log.jsonl").read_text().splitlines()[0]) == json.loads(first_entry)
    assert_matches(first.losses(run), recorded["losses"])
    assert_matches(read_json(run / "metrics.json").get("dev"), recorded["dev"])
    assert_predicts(run / "model", recorded["predictions"])


def test_a_teachers_stored_logits_are_used():
    stored = {path: path.stat().st_mtime_ns for path in Path("unfinished-student/teacher").iterdir()}
    made.train("student", "unfinished-student", resume=True)
    assert stored
    assert {path: path.stat().st_mtime_ns for path in Path("unfinished-student/teacher").iterdir()} == stored


def test_resuming_a_finished_run_returns_its_metrics():
    stored = read_json("run-with-test/metrics.json")
    assert tp.train(out="run-with-test", resume=True) == stored
    assert read_json("run-with-test/metrics.json") == stored


def test_a_folders_record_still_says_which_files_are_ours():
    Path("run-with-test/notes.txt").write_text("mine")
    tp.train("scores.csv", model="base-roberta", max_steps=1, out="run-with-test", overwrite=True)
    assert not Path("run-with-test/predictions.csv").exists()
    assert Path("run-with-test/notes.txt").read_text() == "mine"


def test_a_prepared_file_trains_with_its_own_text_steps():
    metrics = made.train_on_prepared("run", include_seen=True)
    assert_matches(metrics["dev"], ANSWERS["prepared"]["dev"])
    steps = read_json("run/model/textprep.json")["text_steps"]
    assert [step["step"] for step in steps] == ["lower", "replace"]
    assert_predicts("run", ANSWERS["prepared"]["predictions"])


def test_a_search_is_extended_on_the_split_that_it_began_with():
    assert run_command("search", "--out", "search", "--resume", "--trials", 3) == 0
    assert_matches(read_json("search/trials.json")["trials"], ANSWERS["search"])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ANSWERS["estimators"])
def test_a_pickled_estimator_predicts_as_it_did(name):
    estimator = pickle.loads(Path(name).read_bytes())
    assert_matches(made.estimator_answers(estimator), ANSWERS["estimators"][name])
    assert estimator.get_params()["max_steps"] == made.ESTIMATOR["max_steps"]
