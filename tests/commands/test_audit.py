import csv

import pyarrow as pa
import pytest

import textprep as tp
from tests import tiny
from tests.command_line import run_command
from textprep.commands import audit

TOPICS = {
    "food": "pizza soup noodles salad bread cheese rice pasta curry pancakes stew dumplings",
    "sport": "tennis football cricket hockey rugby golf boxing baseball cycling rowing skiing volleyball",
}


def test_wrong_labels_come_first_even_if_they_are_repeated(tmp_path):
    rows = [(f"I love {word}", topic) for topic, words in TOPICS.items() for word in words.split()]
    rows += [("We had a tasty sandwich for lunch", "sport")] * 6 + [("The team won the match", "food")]
    path = tiny.write_csv(tmp_path / "rows.csv", [("no label here", ""), *rows])
    before = path.read_bytes()
    assert run_command("audit", path, "--out", tmp_path / "ranked.csv") == 0
    ranked = list(csv.DictReader((tmp_path / "ranked.csv").read_text(encoding="utf-8").splitlines()))
    assert list(ranked[0]) == ["text", "label", "line", "suggestion", "suspicion"]
    assert {int(row["line"]) for row in ranked[:7]} == set(range(27, 34))
    assert all(row["suggestion"] != row["label"] for row in ranked[:7])
    assert list(ranked[-1].values()) == ["no label here", "", "2", "", ""]
    assert path.read_bytes() == before


@pytest.mark.parametrize(("good", "bad"), [(["warm", "kind"], ["cold"]), (1990.5, 2020.25)])
def test_other_tasks_are_ranked_and_a_column_of_the_same_name_is_kept(tiny_model, good, bad):
    texts, labels = ["a lovely film", "the plot is dull"] * 20, [good, bad] * 20
    texts, labels[7] = [f"{text} {'and ' * (row // 2 % 10)}" for row, text in enumerate(texts)], good
    rows = pa.table({"text": texts, "label": labels, "line": range(40)})
    task = "regression" if isinstance(good, float) else None
    ranked = tp.audit(rows, model=tiny_model, task=task).to_pydict()
    assert (ranked["input_line"][0], ranked["line"][0]) == (7, 8)
    assert ranked["suspicion"] == sorted(ranked["suspicion"], reverse=True)


def test_what_it_cannot_do_is_refused(reviews_csv, tiny_model, monkeypatch):
    with pytest.raises(tp.TextprepError, match="input"):
        tp.audit(reviews_csv, reviews_csv, model=tiny_model)
    with pytest.raises(tp.TextprepError, match="10 or more different texts"):
        tp.audit({"text": ["a film", "a plot"] * 9, "label": ["x", "y"] * 9}, model=tiny_model)
    with pytest.raises(tp.TextprepError, match="single texts"):
        tp.audit({"text": ["a b"], "pair": ["c d"], "label": ["x"]}, text_column="text", pair_column="pair")
    monkeypatch.setattr(audit, "MOST_ROWS", 100)
    with pytest.raises(tp.TextprepError, match="up to 100 rows"):
        tp.audit(reviews_csv, model=tiny_model)


def test_a_model_that_has_learnt_the_rows_is_no_judge_of_them(finished_run, reviews_csv):
    with pytest.raises(tp.TextprepError, match="would vouch for their wrong labels"):
        tp.audit(reviews_csv, model=finished_run)
