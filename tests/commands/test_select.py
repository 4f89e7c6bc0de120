import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest

import textprep as tp
from tests import noisy, tiny
from tests.command_line import run_command
from textprep.data import opening

TRAIN = noisy.rows(600, seed=0, vague=0)
CLEAR = noisy.rows(1500, seed=1, vague=0)["text"].to_pylist()
TORN = [f"{text} apple horse" for text in noisy.rows(200, seed=2, vague=1)["text"].to_pylist()]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("select")
    pyarrow.csv.write_csv(TRAIN, folder / "old.csv")
    tp.train(folder / "old.csv", out=folder / "run", method="ngrams")
    return folder / "run"


def test_it_chooses_uncertain_rows_and_rows_that_fit_no_label(run):
    strays = ["quantum zebra sonata", "взгляд издалека"]
    pool = pa.table({"id": range(1702), "text": [*CLEAR, *TORN, *strays]})
    chosen = tp.select(run, pool, count=20).to_pandas()
    assert list(chosen.columns) == ["id", "text", "label", "line", "suggestion", "selected_as"]
    assert len(chosen) == 20 and chosen.label.isna().all()
    assert (chosen.line == chosen.id + 1).all()
    assert chosen.text.isin([*TORN, *strays]).mean() >= 0.8
    assert chosen.text[chosen.selected_as == "unfamiliar"].isin(strays).any()
    assert chosen.suggestion.tolist() == tp.predict(run, chosen.text.tolist())["prediction"].to_pylist()


def test_near_copies_of_one_uncertain_row_do_not_crowd_out_the_others(run):
    copies = [f"apple horse hammer {'!' * number}" for number in range(1, 60)]
    chosen = tp.select(run, [*copies, *TORN[:30]], count=10)["text"].to_pylist()
    assert len(set(chosen) & set(copies)) <= 5


def test_each_group_of_candidates_gives_its_most_typical_row(run):
    middles = ["apple horse", "hammer lemon"]
    groups = [[f"{middle} {word}" for word in (*noisy.FILLERS[:6], "")] for middle in middles]
    pool = [text.strip() for group in groups for text in group]
    assert sorted(tp.select(run, pool, count=2)["text"].to_pylist()) == middles


def test_duplicates_learnt_rows_and_labelled_rows_are_left_out(run, caplog):
    texts = [*TRAIN["text"].to_pylist(), TORN[0], TORN[0].upper(), TORN[1], TORN[2], ""]
    pool = pa.table({"text": texts, "label": [None] * 603 + ["fruit", None]})
    assert sorted(x.lower() for x in tp.select(run, pool, count=10)["text"].to_pylist()) == sorted(TORN[:2])
    assert "Only 2 different rows" in caplog.text
    with pytest.raises(tp.TextprepError, match="no row to choose"):
        tp.select(run, TRAIN.select(["text"]), count=10)


def test_the_choice_does_not_depend_on_how_the_pool_is_cut_into_frames(run, monkeypatch):
    pool = pa.table({"text": np.random.default_rng(0).permutation([*CLEAR, *TORN, *TORN]).tolist()})
    whole = tp.select(run, pool, count=10)
    monkeypatch.setattr(opening, "FRAME_ROWS", 97)
    assert tp.select(run, pool, count=10) == whole


def test_the_filled_in_file_trains_and_a_suggestion_is_never_a_label(run, tmp_path):
    pd.DataFrame({"message": CLEAR[:300], "channel": ["mail", "chat"] * 150}).to_csv(
        tmp_path / "pool.csv", index=False
    )
    out = tmp_path / "to-label.csv"
    assert run_command("select", run, tmp_path / "pool.csv", "--count", 30, "--out", out) == 0
    with pytest.raises(tp.TextprepError, match="label"):
        tp.train(out, out=tmp_path / "none", method="ngrams")

    rows = pd.read_csv(out)
    rows["label"] = rows.suggestion.where(rows.index < 10)
    rows.to_csv(out, index=False)
    metrics = tp.train([run.with_name("old.csv"), out], model=run, out=tmp_path / "run", dev_fraction=0)
    assert metrics["train"]["distinct_rows"] == len(TRAIN) + 10
    with pytest.raises(tp.TextprepError, match="may hold your own work"):
        tp.select(run, tmp_path / "pool.csv", count=30, out=out)


def test_it_works_with_an_encoder_and_with_several_labels(train, tmp_path):
    rows = tiny.reviews(80)
    train(
        pa.table({"text": [text for text, _ in rows], "label": [[x, "film"] for _, x in rows]}), max_steps=3
    )
    chosen = tp.select(tmp_path / "run", [text for text, _ in tiny.reviews(100, seed=9)], count=10)
    assert len(set(chosen["text"].to_pylist())) == 10
    assert pa.types.is_large_list(chosen["suggestion"].type)


def test_a_hidden_label_is_no_label(run):
    chosen = tp.select(run, {"text": TORN, "label": [-1] * len(TORN)}, count=5)
    assert chosen["label"].to_pylist() == [None] * 5
