"""Labels are read as they are meant, or refused with a flag that settles it. samples/ is model-written."""

import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pytest

import textprep as tp
from tests import noisy
from tests.command_line import run_command
from tests.systems import shell_words
from tests.tasks.test_renaming import NAMES, TEST, TRAIN, numbered, spelt
from textprep.config.settings import TrainSettings
from textprep.data.labelled import read_labelled
from textprep.frames.options import FRAME_ROWS
from textprep.runs.upgrade import rules_of

SAMPLES = Path(__file__).parent / "samples"
NA_FLAGS = r"--na-is-missing.*--no-na-is-missing"
EMPTY_FLAGS = r"--empty-means-none.*--no-empty-means-none"


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit(rows, out="run", **settings):
    tp.train(rows, out=out, method="ngrams", quiet=True, **settings)
    return tp.load_model(out)


def read(data, version=4, **settings):
    return read_labelled(TrainSettings(train=data, out="run", **settings), rules_of(version), None)


def table(*labels, **columns):
    columns = columns or {"label": labels}
    rows = len(next(iter(columns.values())))
    return pa.table({"text": [f"this is text {number}" for number in range(rows)], **columns})


def with_texts(rows, texts):
    return tp.assign(rows, text=[*texts, *rows["text"].to_pylist()[len(texts) :]])


@pytest.mark.parametrize(
    ("cells", "labels", "rows"),
    [
        (["billing;", "billing", "|login", "login, "], ("billing", "login"), 4),
        (["billing;", "login;"], ("billing", "login"), 2),
        ([";D", ":|", ",", "C#"], (",", ":|", ";D", "C#"), 4),
        (["-1", "billing", "login", "-1.0"], ("billing", "login"), 2),
        (["-1"] * FRAME_ROWS + ["billing", "login"], ("billing", "login"), 2),
        (["-1"] * FRAME_ROWS + ["1"], ("-1", "1"), FRAME_ROWS + 1),
        (["-1", "1", "mixed"], ("-1", "1", "mixed"), 3),
        (["+", "-", "?"], ("+", "-", "?"), 3),
        (["none", "unknown", "billing"], ("billing", "none", "unknown"), 3),
    ],
    ids=range(9),
)
def test_stray_separators_and_hidden_labels_make_no_class(cells, labels, rows):
    found = read(table(*cells))
    assert (found.task.kind, found.task.labels, found.count) == ("classification", labels, rows)


@pytest.mark.parametrize(
    ("name", "settings"), [("fasttext-commas.txt", {}), ("label-slots.csv", {"label_column": "cat_1,cat_2"})]
)
def test_a_sample_gives_its_several_labels(tiny_model, name, settings):
    summary = tp.inspect(SAMPLES / name, model=tiny_model, **settings)
    assert summary["classes"] == {"billing": 4, "delivery": 4, "login": 4, "urgent": 3}
    assert (summary["task"], summary["cannot_train"]) == ("multi-label", None)
    scores = tp.evaluate(fit(SAMPLES / name, **settings), SAMPLES / name, include_seen=True)
    assert scores["rows"] == 12


def test_columns_that_each_answer_a_question_are_not_slots():
    rows = table(food=["good", "bad", "good"], service=["good", "bad", "bad"])
    with pytest.raises(tp.TextprepError, match="not 0 or 1"):
        read(rows, label_column="food,service")


def test_columns_of_flags_can_be_renamed():
    rows = table(a=[1, 0, 1], b=[0, 1, 1])
    assert read(rows, label_column="a,b", rename_labels="a=z").task.labels == ("z", "b")


@pytest.mark.parametrize("marker", ["NA", "n/a", "NULL", "?"])
def test_a_label_that_may_be_missing_needs_a_flag(marker):
    rows = table("EU", marker, "ASIA", marker)
    with pytest.raises(tp.TextprepError, match=rf"'{re.escape(marker)}' \(the table, row 2 .*{NA_FLAGS}"):
        read(rows)
    assert read(rows, na_is_missing=True).task.labels == ("ASIA", "EU")
    assert marker in read(rows, na_is_missing=False).task.labels
    assert "US" in read(rows, na_is_missing=True, rename_labels={marker: "US"}).task.labels


def test_the_flag_also_empties_scores_flags_and_slots():
    assert read(table("1.5", "NA", "2.5"), na_is_missing=True).count == 2
    flags = table(a=["1", "NA", "0"], b=["0", "NA", "1"])
    with pytest.raises(tp.TextprepError, match="--na-is-missing"):
        read(flags, label_column="a,b")
    assert read(flags, label_column="a,b", na_is_missing=True).count == 2
    slots = table(a=["late", "rude", "late"], b=["NA", "late", "NA"])
    assert read(slots, label_column="a,b", na_is_missing=True).task.labels == ("late", "rude")


def test_null_texts_need_the_flag_but_are_described_and_predicted(tiny_model):
    path = SAMPLES / "null-texts.csv"
    with pytest.raises(tp.TextprepError, match=rf"the text 'NULL' \(.*line 14 and 7 more\).*{NA_FLAGS}"):
        read(path)
    assert (read(path, na_is_missing=True).count, read(path, na_is_missing=False).count) == (12, 20)
    summary = tp.inspect(path, model=tiny_model)
    assert re.search(NA_FLAGS, summary["cannot_train"]) and summary["classes"]["login"] == 12
    assert tp.inspect(path, model=tiny_model, na_is_missing=True)["no_text"]["rows"] == 8
    assert tp.predict(fit(TRAIN), path)["prediction"].null_count == 0


@pytest.mark.slow
def test_a_model_remembers_what_na_means():
    regions = ["EU", "ASIA", "NA"]
    train, test = spelt(TRAIN, regions), spelt(TEST, regions)
    others = sum(label != "NA" for label in test["label"].to_pylist())
    assert tp.evaluate(fit(train, "kept", na_is_missing=False), test)["rows"] == len(test)
    model = fit(train, na_is_missing=True)
    assert tp.evaluate(model, test, report="report.html")["rows"] == others
    assert tp.calibrate(model, test, "copy")["rows"] == tp.evaluate("copy", test, include_seen=True)["rows"]
    assert fit(train, "update", model="run").labels == ["ASIA", "EU"]

    untold = fit(TRAIN, "untold")
    for rows in (spelt(TEST, ["animal", "fruit", "NA"]), with_texts(TEST, ["NULL"] * 2)):
        with pytest.raises(tp.TextprepError, match=NA_FLAGS):
            tp.calibrate(untold, rows, "refused")
        with pytest.raises(tp.TextprepError, match=NA_FLAGS):
            read(TRAIN, test=rows)
    assert tp.evaluate(untold, with_texts(TEST, ["NULL"] * 2), na_is_missing=True)["rows"] == len(TEST) - 2


def test_scoring_reads_labels_as_training_does():
    model, hidden = fit(TRAIN), TEST["label"].to_pylist().count("tool")
    scores = tp.evaluate(model, spelt(TEST, ["animal;", "fruit", "-1"]), report="report.html")
    assert scores["rows"] == len(TEST) - hidden and scores["accuracy"] > 0.9


@pytest.mark.slow
def test_an_empty_cell_among_joined_labels_needs_a_flag():
    cells = ["a|b", "b", ""]
    pyarrow.csv.write_csv(spelt(TRAIN, cells), "train.csv")
    test = spelt(TEST, cells)
    tools = [row["text"] for row in test.to_pylist() if not row["label"]]
    with pytest.raises(tp.TextprepError, match=EMPTY_FLAGS):
        read("train.csv")
    model = fit("train.csv", empty_means_none=True)
    assert model.predict(tools)["prediction"].to_pylist().count([]) > 0.9 * len(tools)
    assert tp.evaluate(model, test)["rows"] == len(test)
    assert len(tp.select(model, test, count=3)) == 3  # There, an empty cell is a row to label.
    left_out = fit("train.csv", "left-out", empty_means_none=False)
    assert tp.evaluate(left_out, test)["rows"] == len(test) - len(tools)
    with pytest.raises(tp.TextprepError, match=EMPTY_FLAGS):
        tp.evaluate(fit(spelt(TRAIN, ["a|b", "b", "a"]), "untold"), test)


def test_an_empty_cell_is_in_doubt_only_where_the_file_cannot_say_none():
    assert read(table(["a", "b"], ["a"], [], None)).count == 3
    assert read(table("['a', 'b']", "['a']", "")).count == 2
    assert read(table(a=[1, 0, None], b=[1, 1, None]), label_column="a,b").count == 2
    assert read(table("a", "b", "")).count == 2
    assert read(with_texts(table("", "a|b", "a", "b"), [""])).count == 3
    for rows in (table(a=["x", "", ""], b=["x", "x", ""]), table(a=["late", "rude", ""], b=["rude", "", ""])):
        with pytest.raises(tp.TextprepError, match=EMPTY_FLAGS):
            read(rows, label_column="a,b")
        assert read(rows, label_column="a,b", empty_means_none=True).count == 3
    with pytest.raises(tp.TextprepError, match="is for multi-label tasks"):
        read(table("a", "b", ""), task="classification", empty_means_none=True)


@pytest.mark.parametrize("names", [["tool", "animal", "fruit"], ["3", "1", "2"], ["NA", "a, b", "a"]])
def test_a_model_answers_with_the_names_in_a_files_metadata(names):
    def named(rows, order):
        return numbered(spelt(rows, names), order)

    model = fit(named(TRAIN, names))
    assert model.labels == names
    assert model.predict(["the tiger", "a lemon"])["prediction"].to_pylist() == names[:2]
    assert tp.evaluate(model, named(TEST, names[::-1]))["accuracy"] > 0.9
    assert tp.evaluate(model, spelt(TEST, names))["accuracy"] > 0.9


def test_a_file_with_other_class_names_is_refused_until_they_are_matched():
    model, others = fit(numbered(TRAIN, NAMES)), ["beast", "food", "kit"]
    rows = numbered(spelt(TEST, others), others[::-1])
    with pytest.raises(tp.TextprepError, match=r"names its classes 'kit'.*--rename-labels"):
        tp.evaluate(model, rows)
    assert tp.evaluate(model, rows, rename_labels=dict(zip(others, NAMES, strict=True)))["accuracy"] > 0.9
    assert tp.evaluate(model, spelt(TEST, [0, 1, 2]))["accuracy"] > 0.9


def test_a_stored_model_of_class_numbers_answers_and_scores_as_it_did():
    bare = fit(spelt(TRAIN, [0, 1, 2]))
    assert tp.evaluate(bare, numbered(TEST, NAMES))["accuracy"] > 0.9
    record = Path("run/model/textprep.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"class_names": NAMES}))
    assert tp.predict("run", ["the tiger"])["prediction"].to_pylist() == ["0"]
    assert tp.evaluate("run", numbered(TEST, NAMES[::-1]))["accuracy"] > 0.9


def test_an_earlier_releases_run_meets_the_rows_that_it_began_with():
    rows = with_texts(table("a", "a;", "NA", "-1"), ["NULL"] * 2)
    assert read(rows, version=3, test=rows).task.labels == ("-1", "a", "a;", "NA")
    assert read(table("a|b", "a", "b", ""), version=3).count == 3
    task = read(numbered(TRAIN, NAMES), version=3).task
    assert (task.labels, task.class_names) == (("0", "1", "2"), tuple(NAMES))


@pytest.mark.parametrize(
    ("names", "is_refused"),
    [
        ("train test", True),
        ("train-00000-of-00001 validation-00000-of-00001", True),
        ("tickets_train tickets_dev", True),
        ("tickets test", True),
        ("train-1 train-2", False),
        ("dev-tickets latest-tickets", False),
    ],
)
def test_a_folder_that_holds_test_rows_is_not_trained_on(names, is_refused):
    Path("data").mkdir()
    paths = [Path("data", f"{name}.csv") for name in names.split()]
    for seed, path in enumerate(paths):
        pyarrow.csv.write_csv(noisy.rows(10, seed), path)
    assert read(paths).count == read("data", version=3).count == 20
    if is_refused:
        with pytest.raises(tp.TextprepError, match=rf"{paths[1].name}.*--test.*{paths[0].name}"):
            read("data")
    else:
        assert read("data").count == 20


def test_a_model_of_joined_columns_says_once_that_it_got_single_texts(caplog):
    rows = tp.assign(TRAIN.rename_columns({"text": "body"}), subject=TEST["text"].to_pylist() * 2)
    fit(rows, text_column="subject,body")
    for texts in (["the tiger"], {"text": ["the tiger"]}):
        model = tp.load_model("run")
        caplog.clear()
        model.predict(rows)
        assert not caplog.text
        model.predict(texts)
        model.probabilities(texts)
        assert caplog.text.count("joined from the columns 'subject', 'body'") == 1
    tp.evaluate(model, TEST)
    assert caplog.text.count("each text must hold all of them") == 2


@pytest.mark.parametrize("before", ["", "login=access,"])
def test_the_advice_for_a_label_with_a_comma_works(capsys, before):
    command = ["train", "--train", SAMPLES / "comma-label.csv", "--method", "ngrams", "--out", "run"]
    assert run_command(*command, "--rename-labels", f"{before}Bills, fees and refunds=billing") == 2
    [advice] = shell_words(re.search(r"as JSON: (.*)\.$", capsys.readouterr().err)[1])
    assert run_command(*command, "--rename-labels", advice) == 0
    assert set(tp.load_model("run").labels) == {"billing", "delivery", "access" if before else "login"}


def test_a_misspelt_label_to_rename_is_refused_for_a_trained_model():
    with pytest.raises(tp.TextprepError, match="has no label 'aminal'"):
        fit(TRAIN).predict(["the tiger"], rename_labels="aminal=beast")
