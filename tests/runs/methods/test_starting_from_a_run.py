"""A run that starts from one of textprep's models reads text as that model does."""

import json

import pyarrow as pa
import pytest

import textprep as tp
from tests import tiny

UNCHANGED = {"learning_rate": 1e-12, "max_steps": 1, "dev_fraction": 0}


def record_of(run):
    stored = json.loads((run / "model/textprep.json").read_text(encoding="utf-8"))
    return {name: stored.get(name) for name in ("max_length", "keep", "text_steps", "threshold")}


@pytest.fixture
def tagged():
    texts, labels = zip(*tiny.reviews(120), strict=True)
    return pa.table(
        {
            "text": texts,
            "labels": [[label, *["film"] * ("film" in x)] for x, label in zip(texts, labels, strict=True)],
        }
    )


def test_it_inherits_the_reading_and_the_threshold(train, tagged, tmp_path):
    train(tagged, keep="all", max_length=8, text_steps=[tp.lower], max_steps=20)
    train(tagged, model=tmp_path / "run/model", out="more", **UNCHANGED)
    assert record_of(tmp_path / "more") == record_of(tmp_path / "run")
    assert record_of(tmp_path / "more")["threshold"] != 0.5
    before, after = (
        tp.evaluate(tmp_path / name, tagged, include_seen=True)["micro_f1"] for name in ("run", "more")
    )
    assert after == before

    flags = {"keep": "tail", "max_length": 12, "text_steps": [], "threshold": 0.7}
    train(tagged, model=tmp_path / "run/model", out="other", **UNCHANGED, **flags)
    assert record_of(tmp_path / "other") == flags


def test_a_prepared_files_defaults_give_way_to_the_models_settings(
    train, finished_run, tiny_model, reviews_csv, tmp_path
):
    tp.prepare(reviews_csv, tmp_path / "rows.parquet", model=tiny_model)
    train(tmp_path / "rows.parquet", model=finished_run, max_steps=1)
    assert record_of(tmp_path / "run") == record_of(finished_run)


def test_advice_never_names_the_method_in_use(train, tmp_path, caplog):
    train(method="few-shot", max_steps=1)
    caplog.clear()
    rows = tiny.write_csv(tmp_path / "new.csv", tiny.reviews(80, seed=9))
    settings = {"num_epochs": 2, "learning_rate": 1e-9, "allow_forgetting": True}
    train(rows, model=tmp_path / "run", method="auto", out="more", **settings)
    assert "underfitted" in caplog.text
    assert "--method" not in caplog.text
