"""The files that people pass on hold no local path, and a card describes the folder that it is in."""

import sys
from pathlib import Path

import pytest

import textprep as tp
from tests import searches, tiny
from textprep.base.storage import read_json
from textprep.report.paths import without_paths

SECRET = "maria keller owes seven thousand dollars"
ROWS = tiny.reviews(300, seed=5)
FRESH = {"text": [text for text, _ in ROWS], "label": [label for _, label in ROWS]}


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A working folder whose path has a space, with a model and some rows."""
    folder = tmp_path / "Jo Private" / "clients"
    tiny.save_roberta(folder / "start")
    tiny.write_csv(folder / "rows.csv", [*tiny.reviews(120), (SECRET, "bad"), ("", "bad")])
    tiny.write_csv(folder / "test.csv", [*tiny.reviews(30, seed=1), ("lovely great", "bad")])
    monkeypatch.chdir(folder)
    return folder


def check_publishable(home, *folders):
    places = [home.parent.parent.name, "Private", sys.prefix, str(Path(tp.__file__).parent), "site-packages"]
    in_folders = [path for folder in folders for path in (home / folder).iterdir()]
    reports = list(home.rglob("*.html"))
    assert in_folders
    assert reports
    for path in [*in_folders, *reports]:
        content = path.read_bytes()
        private = places if path in reports else [*places, SECRET]
        assert not [text for text in private if text.encode() in content], path


def card_of(folder):
    return (folder / "README.md").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ngrams", "few-shot", "fine-tune"])
def test_no_published_file_has_a_local_path_or_a_private_sentence(home, method):
    options = {"method": method, "model": "start", "quiet": True}
    options |= {} if method == "ngrams" else {"max_steps": 2}
    tp.train("rows.csv", test="test.csv", out="run", **options)
    tp.calibrate(home / "run", FRESH, "calibrated")
    tp.evaluate(home / "run", home / "test.csv", report="evaluation.html")
    tp.distill("run", "rows.csv", out="student", **options)
    folders = ["run/model", "calibrated", "student/model"]
    if method != "ngrams":
        tp.export("run", "export")
        tp.export("calibrated", "int8", int8=True)
        tp.train("rows.csv", out="update", **options | {"model": "run"})
        folders += ["export", "int8", "update/model"]
    check_publishable(home, *folders)


@pytest.mark.slow
def test_a_search_publishes_no_local_path(home):
    starts = [str(home / "start"), str(tiny.save_other_encoder(home / "other", "electra"))]
    options = searches.QUICK | {"space": {"model": starts}, "out": "search"}
    tp.search("rows.csv", trials=2, **options)
    tp.search("rows.csv", trials=3, resume=True, **options)
    check_publishable(home, "search/model")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/jo/rows.csv, line 3", "rows.csv, line 3"),
        ("Compare /home/jo/a.csv with ~/data/b.csv and/or c.", "Compare a.csv with b.csv and/or c."),
        ("The model is in /home/jo/run/model.", "The model is in run/model."),
        ('File "C:\\Users\\jo\\loop.py", line 2', 'File "loop.py", line 2'),
        ("host:/home/jo/search", "host:search"),
        ("https://example.org/a/b, org/name and 1 / 2", "https://example.org/a/b, org/name and 1 / 2"),
    ],
)
def test_a_path_is_cut_to_its_last_name(text, expected):
    assert without_paths({"texts": [text, 1]}) == {"texts": [expected, 1]}


def test_a_card_has_only_its_own_calibration_and_labels(finished_run, tmp_path):
    tp.calibrate(finished_run, FRESH, tmp_path / "first")
    (tmp_path / "first/README.md").write_text(card_of(tmp_path / "first") + "\n## Licence\n\nIt is ours.\n")
    fewer = {name: column[:200] for name, column in FRESH.items()}
    result = tp.calibrate(tmp_path / "first", fewer, tmp_path / "second", rename_labels={"good": "praise"})
    card = card_of(tmp_path / "second")
    assert card.count("## Calibration") == 1
    assert f"calibrated on {result['rows']} rows" in card
    assert "- praise\n" in card
    assert "- good\n" not in card
    assert "It is ours." in card


def test_a_card_has_the_threshold_of_its_own_folder(tiny_model, tmp_path):
    def rows(count, seed):
        texts = [text for text, _ in tiny.reviews(count, seed)]
        return {"text": texts, "label": [["a", "b"][: 1 + (row % 3 == 0)] for row in range(count)]}

    tp.train(rows(600, 0), out=tmp_path / "run", method="ngrams", model=tiny_model)
    tp.calibrate(tmp_path / "run", rows(300, 1), tmp_path / "copy")
    threshold = read_json(tmp_path / "copy/textprep.json")["threshold"]
    assert f"is above {threshold}. " in card_of(tmp_path / "copy")


@pytest.mark.slow
def test_an_int8_exports_card_promises_no_error_rate_and_no_pipeline(finished_run, tmp_path):
    tp.calibrate(finished_run, FRESH, tmp_path / "calibrated")
    tp.export(tmp_path / "calibrated", tmp_path / "int8", int8=True)
    card = card_of(tmp_path / "int8")
    assert "promises no error rate" in card
    assert not [text for text in ("% wrong", "pipeline(", "library_name: transformers") if text in card]
    tp.calibrate(tmp_path / "int8", FRESH, tmp_path / "again")
    card = card_of(tmp_path / "again")
    assert "promises no error rate" not in card
    assert card.count("## Calibration") == card.count("## ONNX export") == 1


def test_a_few_shot_card_does_not_claim_to_beat_its_estimate(train, tmp_path):
    train(method="few-shot", dev_fraction=0, max_steps=2)
    card = card_of(tmp_path / "run/model")
    assert "a simpler model" in card
    assert "better" not in card
