"""`evaluate` with a fallback, with `--by`, with a promised recall, and on rows that come in groups."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
import scipy.stats

import textprep as tp
from tests import noisy
from tests.command_line import run_command

FRESH = noisy.rows(900, seed=1)


def traffic():
    """Rows of two channels, with a label that the model lacks, and a log that is right four times in five."""
    parts = [noisy.rows(600, seed=2), noisy.rows(200, seed=3, vague=0.9)]
    rows = pa.concat_tables(parts).to_pandas().assign(channel=["mail"] * 600 + ["chat"] * 200)
    rows = rows.drop_duplicates("text").sample(frac=1, random_state=0).reset_index(drop=True)
    rows.loc[:19, "label"] = "other"
    is_right = np.random.default_rng(0).random(len(rows)) < 0.8
    return rows.assign(logged=rows.label.where(is_right, "nonsense"))


ROWS = traffic()
KNOWN = ROWS[20:]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evidence")
    tp.train(noisy.rows(600, seed=0), out=folder / "run", method="ngrams", dev_fraction=0)
    tp.calibrate(folder / "run", FRESH, folder / "calibrated")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return tp.load_model(folder / "calibrated")


def test_the_whole_system_is_compared_with_the_fallback_alone(model):
    log, asked = dict(zip(ROWS.text, ROWS.logged, strict=True)), []

    def ask(texts):
        asked.extend(texts)
        return [log[text] for text in texts]

    found = tp.evaluate(model, ROWS, max_error=0.02, fallback=ask)["fallback"]
    assert sorted(asked) == sorted(ROWS.text)
    assert tp.evaluate(model, ROWS, max_error=0.02, fallback_column="logged")["fallback"] == found

    routed = model.predict(ROWS, max_error=0.02, fallback=ask).to_pandas()
    together, alone = (routed.prediction == routed.label) * 1.0, (routed.logged == routed.label) * 1.0
    assert found["local_share"] == (routed.answered_by == "model").mean()
    assert (found["accuracy"], found["fallback_accuracy"]) == (together.mean(), alone.mean())
    expected = scipy.stats.ttest_rel(together, alone).confidence_interval()
    assert found["difference"]["interval"] == pytest.approx(list(expected), abs=0.001)
    assert not found["difference"]["is_noise"]


def test_rows_with_no_logged_answer_are_not_held_against_the_fallback(model):
    rows = ROWS.assign(logged=ROWS.label.where(ROWS.channel == "mail"))
    scores = tp.evaluate(model, rows, max_error=0.02, fallback_column="logged", by="channel")
    assert scores["fallback"]["fallback_accuracy"] == 1
    assert scores["fallback"]["unlogged_rows"] == (ROWS.channel == "chat").sum()
    assert "fallback" not in scores["by"]["chat"]


@pytest.mark.slow
def test_rows_that_a_fallback_model_has_learnt_from_are_left_out(model, tmp_path):
    tp.train(KNOWN[["text", "label"]][:100], out=tmp_path / "run", method="ngrams", dev_fraction=0)
    scores = tp.evaluate(model, KNOWN, max_error=0.02, fallback=tmp_path / "run")
    assert (scores["seen_rows"], scores["fallback"]["rows"]) == (100, len(KNOWN) - 100)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fallback_column": "logged"}, "Add --max-error"),
        ({"fallback_column": "label", "max_error": 0.02}, "both the fallback's answers and the true labels"),
        ({"fallback_column": "channel", "max_error": 0.02}, "none of the model's labels"),
        ({"fallback_column": "logged", "fallback": len, "max_error": 0.02}, "Give one of them"),
        ({"by": "chanel"}, "Did you mean 'channel'"),
    ],
)
def test_what_cannot_be_meant_is_refused(model, settings, message):
    with pytest.raises(tp.TextprepError, match=message):
        tp.evaluate(model, KNOWN, **settings)


def test_each_group_scores_as_it_would_alone_and_the_weakest_comes_first(model):
    settings = {"max_error": 0.02, "fallback_column": "logged"}
    found = tp.evaluate(model, ROWS, by="channel", **settings)["by"]
    assert list(found) == ["chat", "mail"]
    for channel, scores in found.items():
        alone = tp.evaluate(model, ROWS[ROWS.channel == channel], **settings)
        assert scores.pop("max_error").items() <= alone["max_error"].items()
        assert scores == {name: alone[name] for name in scores}
    assert list(tp.evaluate(model, KNOWN.replace("chat", "web"), by="channel")["by"]) == ["web", "mail"]


def test_the_text_and_the_report_show_the_evidence(folder, tmp_path, capsys):
    tp.calibrate(folder / "run", FRESH, tmp_path / "model", min_recall="tool=0.95")
    rows = ROWS.copy()
    rows.loc[0, "channel"], rows.loc[30, "channel"] = "<fax>", None  # The first has only an unknown label.
    rows.to_csv(tmp_path / "rows.csv", index=False)
    command = ["evaluate", tmp_path / "model", tmp_path / "rows.csv", "--max-error", 0.02, "--by", "channel"]
    command += ["--fallback-column", "logged"]
    assert run_command(*command, "--json") == 0
    scores = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert run_command(*command, "--report", tmp_path / "report.html") == 0
    text, page = capsys.readouterr().out, (tmp_path / "report.html").read_text(encoding="utf-8")
    for figure in (scores["fallback"]["fallback_accuracy"], scores["fallback"]["accuracy"]):
        assert f"{figure:.4f}" in text
        assert f"{figure:.3f}" in page
    assert f"{scores['min_recall']['tool']['recall']:.4f}" in text
    assert "tool, promised 95.0%" in page
    assert text.index("<fax>") < text.index("chat") < text.index("mail")
    assert page.index("&lt;fax&gt;") < page.index(">chat") < page.index(">mail")


def test_a_promised_recall_is_kept_with_or_without_a_limit_on_errors(folder, tmp_path):
    result = tp.calibrate(folder / "run", FRESH, tmp_path / "model", min_recall={"Tool": 0.95})
    assert result["independent_rows"] == result["rows"]
    new = noisy.rows(3000, seed=4)
    for settings in ({}, {"max_error": 0.1}):
        answers = tp.predict(tmp_path / "model", new, **settings).to_pandas()
        tools = answers[answers.label == "tool"]
        recall = ((tools.prediction == "tool") | tools.unsure).mean()
        assert (tools.prediction == "tool").mean() < 0.95 <= recall
        assert answers.unsure.mean() == pytest.approx(result["min_recall"]["tool"]["unsure"], abs=0.03)
        assert tp.evaluate(tmp_path / "model", new, **settings)["min_recall"]["tool"]["recall"] == recall
    assert result["max_errors"][3]["answered"] == pytest.approx(1 - answers.unsure.mean(), abs=0.03)


def test_a_recall_with_too_few_rows_is_refused_with_the_number_that_is_needed(folder, tmp_path):
    with pytest.raises(tp.TextprepError, match="95% for 'tool', at least 59 independent rows"):
        tp.calibrate(folder / "run", FRESH[:100], tmp_path / "model", min_recall={"tool": 0.95})
    with pytest.raises(tp.TextprepError, match="--min-recall: the label 'fraud' is not one of"):
        tp.calibrate(folder / "run", FRESH, tmp_path / "model", min_recall={"fraud": 0.95})
    assert not (tmp_path / "model").exists()


def test_copies_within_a_group_do_not_narrow_an_interval(folder, tmp_path):
    train = tp.assign(noisy.rows(300, seed=0), customer=[f"old {number // 3}" for number in range(300)])
    tp.train(train, out=tmp_path / "run", method="ngrams", group_column="customer")
    once = tp.assign(FRESH[:100], customer=[f"new {number}" for number in range(100)])
    copies = pa.concat_tables([once] * 10)
    alone, grouped, ungrouped = (
        tp.evaluate(tmp_path / "run", rows)["intervals"]["accuracy"]
        for rows in (once, copies, copies.drop_columns("customer"))
    )
    assert grouped == pytest.approx(alone, abs=0.005)
    assert np.ptp(grouped) > 3 * np.ptp(ungrouped)
    alone, grouped = (
        tp.compare(folder / "run", tmp_path / "run", on=rows)["models"][1] for rows in (once, copies)
    )
    assert grouped["differences"]["accuracy"]["interval"] == pytest.approx(
        alone["differences"]["accuracy"]["interval"]
    )


def test_a_logs_column_is_not_taken_for_the_truth_beside_a_label_column(tmp_path):
    log, rows = noisy.rows(200, seed=0), noisy.rows(60, seed=1)
    tp.train(log.rename_columns(["text", "answer"]), out=tmp_path, method="ngrams")
    both = tp.assign(rows, answer=rows["label"][::-1])
    with pytest.raises(tp.TextprepError, match="column of true labels with --label-column"):
        tp.evaluate(tmp_path, both)
    assert tp.evaluate(tmp_path, both, label_column="label") == tp.evaluate(tmp_path, rows)
    assert len(tp.predict(tmp_path, both)) == 60
