"""`--label-descriptions`: a model from descriptions, unlabelled texts and any labelled rows."""

import numpy as np
import pytest

import textprep as tp
from tests import tiny
from tests.runs import topics
from textprep.frames.writing import write_frames
from textprep.training.guessing import UNLABELLED, guess_labels, unit

NAMES = {"label": ["good", "bad"], "description": ["a lovely film", "a dull film"]}


def texts(count, seed=0):
    return {"text": [text for text, _ in tiny.reviews(count, seed)]}


@pytest.mark.slow
@pytest.mark.parametrize("method", [None, "ngrams"])
def test_a_model_without_labels_answers_selects_and_abstains(tmp_path, method):
    pool = topics.rows("I love", "We saw", "Tell me about").select(["text"])
    metrics = tp.train(pool, out=tmp_path, label_descriptions=topics.DESCRIPTIONS, method=method)
    assert not metrics.keys() & {"dev", "test", "cross_validation", "best"} and not metrics["baselines"]
    card = (tmp_path / "model" / "README.md").read_text(encoding="utf-8")
    assert "not scored" in card and "guessed from descriptions" in card and "--folds" not in card
    assert tp.evaluate(tmp_path, topics.rows("She asked about"))["accuracy"] > 0.9
    unsure = tp.predict(tmp_path, ["The printer is broken", "I love pasta"], abstain=0.1)["unsure"]
    assert unsure.to_pylist() == [True, False]
    assert len(tp.select(tmp_path, pool, 50)) == 50


def test_chosen_rows_join_the_pool_and_only_labelled_rows_are_scored(train, tmp_path):
    pool = tiny.write_csv(
        tmp_path / "pool.csv", [(text, "email") for text in texts(80)["text"]], "text,channel"
    )
    test = tiny.write_csv(tmp_path / "test.csv", tiny.reviews(10, seed=1), "text,category")
    first = train(pool, label_descriptions=NAMES, test=test)
    assert first["test"]["rows"] == 10 and "accuracy" in first["test"]
    assert not first.keys() & {"dev", "cross_validation"} and list(first["baselines"]) == ["test"]
    assert tp.predict(tmp_path / "run", ["a warm film"], abstain=0.1).num_rows == 1
    chosen = tp.select(tmp_path / "run", pool, 20)
    labels = ["good" if set(text.split()) & set(tiny.GOOD) else "bad" for text in chosen["text"].to_pylist()]
    write_frames(tp.assign(chosen, label=labels).to_batches(), tmp_path / "chosen.csv")

    files = [pool, tmp_path / "chosen.csv"]
    second = train(
        files, "second", label_descriptions=NAMES, model=tmp_path / "run" / "model", dev_fraction=0.25
    )
    assert second["dev"]["rows"] == 5
    assert len(tp.select(tmp_path / "second", pool, 80)) == len(set(texts(80)["text"])) - 20


def test_a_resumed_run_ends_with_the_same_weights(train, tmp_path):
    pool = tiny.write_csv(tmp_path / "pool.csv", [(text,) for text in texts(90)["text"]], "text")
    names = tiny.write_csv(tmp_path / "names.csv", zip(*NAMES.values(), strict=True), "label,description")
    train(pool, "whole", label_descriptions=names)
    train(pool, label_descriptions=names, callbacks=[tiny.stop_at(2)])
    tp.train(out=tmp_path / "run", resume=True)
    assert tiny.weights_of(tmp_path / "run") == tiny.weights_of(tmp_path / "whole")


def test_groups_times_and_a_label_without_rows(train):
    rows = tiny.reviews(60)
    table = {
        "text": [text for text, _ in rows],
        "label": [label if row % 3 else None for row, (_, label) in enumerate(rows)],
        "user": [row // 2 for row in range(60)],
        "day": list(range(60)),
    }
    names = {"label": ["good", "bad", "no"]}
    metrics = train(table, label_descriptions=names, group_column="user", time_column="day", dev_fraction=0.2)
    assert metrics["identity"]["settings"]["the list of labels"] == ["bad", "good", "no"]
    assert 6 <= metrics["dev"]["rows"] <= 10 and "refit" in metrics


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label_descriptions": {"name": ["good", "bad"]}}, "needs the columns 'label' and 'description'"),
        ({"label_descriptions": {"label": ["good"]}}, "2 or more labels"),
        ({"label_descriptions": {"label": ["0", "1"]}}, "row 1: this label's name is no word"),
        (
            {"train": {"text": ["a film", "a plot"], "label": [None, "god"]}},
            "row 2: the label 'god' is not in",
        ),
        ({"task": "regression"}, "one class"),
        ({"folds": 3}, "--folds cannot score"),
        ({"patience": 1}, "none can be held out"),
    ],
)
def test_what_it_cannot_do_is_refused(train, changes, message):
    with pytest.raises(tp.TextprepError, match=message):
        train(**{"train": texts(10), "label_descriptions": NAMES} | changes)


@pytest.mark.parametrize("labels", [4, 20])
def test_texts_and_labelled_rows_each_improve_on_the_nearest_description(labels):
    generator = np.random.default_rng(0)
    centres = generator.normal(size=(labels, 32))
    truth = np.arange(40 * labels) % labels
    embeddings = centres[truth] + 1.5 * generator.normal(size=(len(truth), 32))
    descriptions = centres + 2 * generator.normal(size=centres.shape)
    known = np.where(np.arange(len(truth)) < 3 * labels, truth, UNLABELLED)
    nearest = (embeddings @ unit(descriptions).T).argmax(axis=1)
    alone, helped = (
        guess_labels(embeddings, given, descriptions).argmax(axis=1)
        for given in (np.full(len(truth), UNLABELLED), known)
    )
    assert (nearest == truth).mean() < (alone == truth).mean() <= (helped == truth).mean()
    assert (helped[: 3 * labels] == truth[: 3 * labels]).all()
