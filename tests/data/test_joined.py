"""Several fields as one text."""

import json
from dataclasses import replace

import pandas as pd
import pyarrow.parquet as pq
import pytest

import textprep as tp
from tests import tiny
from tests.systems import IS_WINDOWS
from textprep.config.settings import TrainSettings
from textprep.data.labelled import read_labelled
from textprep.data.opening import InputOptions, open_input
from textprep.frames.columns.choosing import Columns
from textprep.runs.upgrade import rules_of

MAILS = {
    "subject": ["a warm film", None, " ", "dull plot", ""],
    "body, in full": ["it is good", "it is bad", "so good", None, None],
    "label": ["good", "bad", "good", "bad", "good"],
}
JOINED = ["a warm film it is good", "it is bad", "so good", "dull plot", ""]
BOTH = "subject,body, in full"


def opened(data, **options):
    return open_input(data, InputOptions.of(TrainSettings(train="a", out="run", **options)), "required")


@pytest.mark.parametrize("name", [BOTH, "1,2", "Subject, Body, in full"])
def test_fields_may_be_empty_and_their_names_may_hold_commas(name):
    source = opened(MAILS, text_column=name)
    assert source.columns.text == BOTH
    assert source.texts(next(source.frames))[0].to_pylist() == JOINED
    assert opened(MAILS, text_column="body, in full").columns.text == "body, in full"


def test_a_title_is_joined_to_the_text(caplog):
    caplog.set_level("INFO")
    titles, bodies = ["a warm film", "the dull plot"], ["it is good to see", "it is bad to see"]
    assert opened({"Title": titles, "content": bodies, "y": [1, 0]}).columns.text == "Title,content"
    assert "are joined" in caplog.text
    for title, body in [("subject", "text"), ("titles", "reviews"), ("title_en", "content_en")]:
        assert opened({body: bodies, title: titles, "y": [1, 0]}).columns.text == f"{title},{body}"
    assert opened({"title": titles, "text": bodies, "y": [1, 0]}, text_column="text").columns.text == "text"
    school = {"subject": ["modern art"] * 4, "question": [*titles, *bodies]}
    assert opened(school).columns.describe() == "text: 'question'; label: 'subject'"


def test_a_model_finds_its_fields_again(train, tiny_model, tmp_path):
    pd.DataFrame(MAILS).to_csv(tmp_path / "a.csv", index=False)
    tp.prepare(tmp_path / "a.csv", tmp_path / "a.parquet", model=tiny_model, text_column=BOTH)
    tp.prepare({"text": JOINED}, tmp_path / "b.parquet", model=tiny_model)
    ids = [pq.read_table(tmp_path / name)["input_ids"] for name in ("a.parquet", "b.parquet")]
    assert ids[0] == ids[1]
    train(tmp_path / "a.parquet", max_steps=1)
    assert (
        json.loads((tmp_path / "run/model/textprep.json").read_text(encoding="utf-8"))["text_column"] == BOTH
    )

    model, reordered = tp.load_model(tmp_path / "run/model"), dict(reversed(MAILS.items()))
    assert model.predict(reordered)["probability_good"] == model.predict(JOINED)["probability_good"]
    assert tp.evaluate(model, tmp_path / "a.csv", include_seen=True)["rows"] == 4
    lacking = {"body, in full": JOINED}
    quoted = '"body, in full"' if IS_WINDOWS else "'body, in full'"
    with pytest.raises(tp.TextprepError, match=f"no column 'subject'.*--text-column {quoted}"):
        model.predict(lacking)
    assert len(model.predict(lacking, text_column="body, in full")) == 5


@pytest.mark.parametrize("joined", ["subject,text", "title,body"])
def test_a_part_of_a_joined_text_does_not_stand_for_the_whole(joined):
    table, options = {"title": JOINED, "text": JOINED}, InputOptions(like=Columns(joined))
    with pytest.raises(tp.TextprepError, match=r"there is no column .*pass --text-column text$"):
        open_input(table, options, "no")
    assert open_input(table, replace(options, text_column="text"), "no").columns.text == "text"


def test_what_was_trained_on_one_column_keeps_to_it(train, tiny_model, tmp_path):
    rows = pd.read_csv(tiny.write_csv(tmp_path / "a.csv", tiny.reviews(20)))
    table = {
        "title": [f"film number {n}" for n in range(20)],
        "body": rows.iloc[:, 0],
        "label": rows["label"],
    }
    settings = TrainSettings(train=table, out="run", model=tiny_model)
    assert read_labelled(settings, rules_of(2), None).columns.text == "title,body"
    assert read_labelled(settings, rules_of(1), None).columns.text == "body"
    train(table, text_column="body", max_steps=1)
    model = tp.load_model(tmp_path / "run/model")
    assert (model.probabilities(table) == model.probabilities(list(table["body"]))).all()
