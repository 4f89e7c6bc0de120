"""What commit 44d0f69 stored still opens, and gives the answers that it gave."""

import hashlib
import json
import logging
import pickle
from pathlib import Path

import pytest

import textprep as tp
from tests.command_line import run_command
from tests.released import make_samples as first, make_samples_070b144 as second, make_samples_44d0f69 as made
from tests.released.checking import (
    assert_matches,
    assert_predicts,
    assert_predicts_in_int8,
    read_json,
    unpack,
    with_paths,
)
from tests.tiny import weights_of
from textprep.config.loading import load_settings
from textprep.config.settings import DistillSettings
from textprep.tuning.folder import read_search

SAMPLES = Path(__file__).parent / "samples-44d0f69"
ANSWERS = read_json(SAMPLES / "answers.json")
INT8_MODELS = [name for name in ANSWERS["models"] if name.startswith("int8")]


@pytest.fixture(autouse=True)
def in_a_copy_of_the_samples(tmp_path, monkeypatch):
    folder = unpack(SAMPLES, tmp_path.resolve() / "samples")
    made.borrow(folder)
    monkeypatch.chdir(folder)


@pytest.mark.parametrize("model", [name for name in ANSWERS["models"] if name not in INT8_MODELS])
def test_a_model_predicts_as_it_did(model):
    assert_predicts(model, ANSWERS["models"][model])


@pytest.mark.parametrize("model", INT8_MODELS)
def test_an_int8_export_predicts_as_it_did(model):
    assert_predicts_in_int8(model, ANSWERS["models"][model])


@pytest.mark.parametrize("model", ANSWERS["promises"])
def test_a_calibrated_copy_keeps_its_promise(model):
    found = tp.predict(model, first.TEXTS, max_error=0.2).to_pydict()
    recorded = ANSWERS["promises"][model]
    assert found["unsure"] == recorded["unsure"]
    if model not in INT8_MODELS:
        assert_matches(found, recorded)


def test_row_keys_still_tell_which_rows_are_new():
    assert tp.calibrate("grouped", "more-tickets.csv", "copy")["rows"] == ANSWERS["fresh_rows"]


@pytest.mark.parametrize("how", ["the first call", "--out alone"])
@pytest.mark.parametrize("name", made.UNFINISHED_RUNS)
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
    assert_matches(read_json(run / "metrics.json"), recorded["scores"])
    assert_predicts(run / "model", recorded["predictions"])


def test_a_finished_folds_logits_are_used(caplog):
    fold = ANSWERS["fold"]
    digest = hashlib.sha256(with_paths(fold["identity"], Path.cwd()).encode() + bytes.fromhex(fold["keys"]))
    [stored] = Path("unfinished-folds/folds").glob("*.npz")
    stored.rename(stored.with_stem(digest.hexdigest()[:32]))  # As it would be named in this folder.
    caplog.set_level(logging.INFO, "textprep")
    made.train("folds", "unfinished-folds", resume=True)
    assert caplog.text.count("This fold was finished before.") == 1


@pytest.mark.parametrize("out", made.JOBS)
def test_an_unfinished_job_goes_on_after_its_stored_part(out, caplog):
    caplog.set_level(logging.INFO, "textprep")
    made.run_job(out, resume=True)
    assert "Resuming after 2,048 rows" in caplog.text
    assert_matches(made.rows_of_job(out), ANSWERS["jobs"][out])


def test_a_search_is_extended_on_the_split_that_it_began_with():
    assert run_command("search", "--out", "search", "--resume", "--trials", 3) == 0
    assert_matches(read_json("search/trials.json")["trials"], ANSWERS["search"])


def test_a_search_that_named_no_rate_keeps_the_one_that_its_trials_had():
    """That release gave every such trial 3e-5. A new search gives this small encoder 1e-4."""
    stored = read_json("search/search.json")
    stored["settings"] |= {"space": {"warmup": {"choices": [0]}}, "max_steps": 2}
    Path("old.json").write_text(json.dumps(stored), encoding="utf-8")
    assert read_search(Path("old.json")).settings["learning_rate"] == 3e-5

    tp.search(config=stored["settings"], out="new")
    tp.search(config=stored["settings"], out="given", learning_rate=1e-4)
    assert weights_of(Path("new")) == weights_of(Path("given"))
    assert "learning_rate" not in read_search(Path("new/search.json")).settings


def test_stored_settings_lose_what_a_command_no_longer_takes():
    """That release's `distill` accepted `task`, and stored it."""
    assert "task" in read_json("unfinished-student/settings.json")
    settings = load_settings(DistillSettings, "unfinished-student/settings.json", out="new")
    assert "task" not in settings.model_fields_set


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ANSWERS["estimators"])
def test_a_pickled_estimator_predicts_as_it_did(name):
    estimator = pickle.loads(Path(name).read_bytes())
    assert_matches(second.estimator_answers(estimator), ANSWERS["estimators"][name])
