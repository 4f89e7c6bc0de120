"""What commit a713553 stored still opens, and gives the answers that it gave."""

import json
from pathlib import Path

import pytest

import textprep as tp
from tests.command_line import run_command
from tests.released import make_samples as made
from tests.released.checking import assert_matches, assert_predicts, read_json, unpack
from textprep import pipes

SAMPLES = Path(__file__).parent / "samples"
ANSWERS = read_json(SAMPLES / "answers.json")


@pytest.fixture(autouse=True)
def in_a_copy_of_the_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack(SAMPLES, tmp_path.resolve() / "samples"))


@pytest.mark.parametrize("model", ANSWERS["models"])
def test_a_model_predicts_and_scores_as_it_did(model):
    recorded = ANSWERS["models"][model]
    assert_predicts(model, recorded["predictions"])
    assert_matches(tp.evaluate(model, recorded["data"]), recorded["scores"])


@pytest.mark.parametrize(
    ("name", "how"),
    [(name, "the first call") for name in made.RUNS]
    + [(name, "--out alone") for name in made.RUNS if name != "fit"],
)
def test_an_unfinished_run_resumes_from_its_checkpoint(name, how):
    run, recorded = Path(f"unfinished-{name}"), ANSWERS["runs"][name]
    first_entry = (run / "log.jsonl").read_text().splitlines()[0]
    if how == "the first call":
        events = []
        made.train(name, run, resume=True, callbacks=[events.append])
        steps = [event.step for event in events if event.kind == "step"]
        assert steps == list(range(made.CHECKPOINT_STEP + 1, recorded["steps"] + 1))
    else:
        assert run_command("train", "--out", run, "--resume") == 0
    # A run that started afresh would have logged its own seconds.
    assert json.loads((run / "log.jsonl").read_text().splitlines()[0]) == json.loads(first_entry)
    assert_matches(made.losses(run), recorded["losses"])
    assert_matches(read_json(run / "metrics.json")["dev"], recorded["dev"])
    assert_predicts(run / "model", recorded["predictions"])


def test_resuming_a_finished_run_returns_its_metrics():
    stored = read_json("finished/metrics.json")
    assert tp.train(out="finished", resume=True) == stored
    assert read_json("finished/metrics.json") == stored


def test_stored_settings_repeat_the_run():
    upgraded = {"out": "again", "eval_steps": 4}  # Six dev rows choose the weights only if they are asked to.
    metrics = tp.train(config="finished/settings.json", include_seen=True, **upgraded)
    assert_matches(read_json("again/settings.json"), read_json("finished/settings.json") | upgraded)
    stored = read_json("finished/metrics.json")
    assert_matches(metrics, {key: stored[key] for key in ("title", "best", "dev", "test")})


def test_a_searchs_best_settings_repeat_its_best_trial():
    metrics = tp.train(config="search/best.json", out="again")
    assert_matches(metrics["dev"], read_json("search/metrics.json")["dev"])


def test_a_prepared_file_trains_with_its_own_length_settings():
    assert_matches(made.train_on_prepared("run", include_seen=True)["dev"], ANSWERS["prepared"]["dev"])
    assert_matches(read_json("run/settings.json"), {"max_length": 12, "keep": "tail"})
    assert_predicts("run", ANSWERS["prepared"]["predictions"])


def test_a_vocabulary_keeps_its_order_and_default():
    vocab = tp.Vocab.load("vocab.json")
    assert list(vocab) == ANSWERS["vocab"]
    assert vocab["unheard-of"] == ANSWERS["vocab"].index("<unk>")


def test_a_graph_goes_on_from_its_state():
    dataset = pipes.Resumable(made.graph(shuffle=True, seed=3))
    dataset.load_state_dict(read_json("graph-state.json"))
    assert [batch["input_ids"].tolist() for batch in dataset] == ANSWERS["graph"]


def test_a_search_is_extended_without_repeating_a_trial():
    before = read_json("search/trials.json")["trials"]
    assert run_command("search", "--out", "search", "--resume", "--trials", 3) == 0
    after = read_json("search/trials.json")["trials"]
    assert_matches(after[:2], before)
    assert_matches(after, ANSWERS["search"])


@pytest.mark.parametrize(
    ("command", "folder"),
    [("train", "finished"), ("train", "unfinished-roberta"), ("search", "search")],
)
def test_a_folder_is_replaced_only_with_overwrite(command, folder):
    arguments = [
        command,
        "--train",
        "scores.csv",
        "--model",
        "base-roberta",
        "--max-steps",
        2,
        "--out",
        folder,
    ]
    arguments += ["--trials", 1] if command == "search" else []
    assert run_command(*arguments) == 2
    assert run_command(*arguments, "--overwrite") == 0
    assert read_json(f"{folder}/metrics.json")["train"]["steps"] == 2
    assert list(made.predictions(folder)) == ["prediction"]
    assert not Path(folder, "predictions.csv").exists()
    assert not list(Path(folder).glob("checkpoints/step-*"))
    if command == "search":
        assert len(read_json("search/trials.json")["trials"]) == 1


def test_a_run_resumes_with_the_ids_that_it_began_with():
    """a713553 ignored these settings, which a new run follows."""
    path, before = Path("base-roberta/tokenizer_config.json"), tp.load_tokenizer("base-roberta")
    stored = {name: value for name, value in read_json(path).items() if not name.startswith("textprep")}
    changes = {"tokenizer_class": "RobertaTokenizer", "add_prefix_space": True, "truncation_side": "left"}
    path.write_text(json.dumps(stored | changes))
    assert tp.encode(made.TEXTS, tp.load_tokenizer("base-roberta")) != tp.encode(made.TEXTS, before)
    made.train("roberta", "unfinished-roberta", resume=True)
    assert_predicts("unfinished-roberta/model", ANSWERS["runs"]["roberta"]["predictions"])


OTHER_TOOLS_FILES = {
    "search.json": '{"worker": 3}',
    "best.json": '{"metric": "f1"}',
    "trials.json": '{"direction": "up"}',
    "study.db": "SQLite format 3",
    "running/mine/.textprep-run": "",
    "model/README.md": "notes",
}


@pytest.mark.parametrize("flag", ["--resume", "--overwrite"])
@pytest.mark.parametrize("folder", ["finished", "unfinished-roberta", "search"])
def test_files_that_only_look_like_ours_are_kept(folder, flag):
    planted = {Path(folder, name): text for name, text in OTHER_TOOLS_FILES.items()}
    state = Path("unfinished-roberta/checkpoints/step-00000006/state.json").read_text()
    planted[Path(folder, "checkpoints/step-00000006-keep/state.json")] = state
    planted = {path: text for path, text in planted.items() if not path.exists()}
    for path, text in planted.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    anew = ["--train", "scores.csv", "--model", "base-roberta", "--max-steps", 1]
    command = "search" if (folder, flag) == ("search", "--resume") else "train"
    assert run_command(command, "--out", folder, flag, *(anew if flag == "--overwrite" else [])) == 0
    assert {path: path.read_text() for path in planted if path.exists()} == planted
