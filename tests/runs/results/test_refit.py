"""After a split by time has scored the recipe, the saved model learns all the rows."""

import pyarrow as pa
import pytest

import textprep as tp
from tests import noisy, tiny
from textprep.runs.results import finish

OLD_CUES = {name: noisy.CUES[name] for name in ("animal", "fruit")}
NEW_CUES = {"tool": noisy.CUES["tool"]}
# Only the newest tenth has the label "tool".
ROWS = pa.concat_tables(
    [noisy.rows(270, 0, cues=OLD_CUES, vague=0), noisy.rows(30, 1, cues=NEW_CUES, vague=0)]
)
ROWS = ROWS.append_column("day", pa.array(range(300)))


def test_the_saved_model_knows_a_class_that_only_the_newest_rows_have(tmp_path):
    test = noisy.rows(90, 2, vague=0)
    metrics = tp.train(ROWS, test=test, out=tmp_path, method="ngrams", time_column="day")
    assert (metrics["dev"]["accuracy"], metrics["refit"]["rows"]) == (0, 300)
    assert metrics["test"]["accuracy"] == tp.evaluate(tmp_path, test)["accuracy"] > 0.9
    assert [metrics["baselines"][name]["train_rows"] for name in ("dev", "test")] == [270, 300]
    for page in ("model/README.md", "report.html"):
        assert "The dev scores describe a model that" in (tmp_path / page).read_text(encoding="utf-8")
    with pytest.raises(tp.TextprepError, match="--include-seen"):
        tp.evaluate(tmp_path, ROWS[270:])


@pytest.mark.parametrize("labels", [ROWS["label"], pa.array([row / 7 for row in range(300)])])
def test_the_saved_encoder_is_that_of_a_run_with_no_dev_rows(train, tmp_path, labels):
    rows = ROWS.set_column(1, "label", labels)
    kinds = []
    recipe = {"time_column": "day", "num_epochs": 1}
    train(rows, callbacks=[lambda event: kinds.append(event.kind)], **recipe)
    train(rows, out="all", dev_fraction=0, **recipe)
    assert tiny.weights_of(tmp_path / "run") == tiny.weights_of(tmp_path / "all")
    assert [kinds.count(kind) for kind in ("model", "start", "end")] == [2, 1, 1]


def test_a_run_that_dies_while_it_saves_the_refit_resumes(train, tmp_path, monkeypatch):
    recipe = {"time_column": "day", "max_steps": 4}
    train(ROWS, out="whole", **recipe)
    with monkeypatch.context() as patch:
        patch.setattr(finish, "_save_model", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(ROWS, **recipe)
    train(ROWS, resume=True, **recipe)
    assert tiny.weights_of(tmp_path / "run") == tiny.weights_of(tmp_path / "whole")


def test_a_student_learns_the_newest_texts_too(tmp_path):
    tp.train(noisy.rows(300, 3, vague=0), out=tmp_path / "teacher", method="ngrams")
    texts = ROWS.drop_columns("label")
    tp.distill(tmp_path / "teacher", texts, out=tmp_path / "student", method="ngrams", time_column="day")
    assert tp.evaluate(tmp_path / "student", noisy.rows(30, 4, cues=NEW_CUES, vague=0))["accuracy"] > 0.8
