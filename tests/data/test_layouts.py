"""Labelled files as tools and public data sets keep them. The files in layouts/ are model-written."""

import json
import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import textprep as tp
from tests.command_line import run_command
from tests.systems import shell_words
from textprep.config.settings import TrainSettings
from textprep.data import opening
from textprep.data.opening import InputOptions, open_input

LAYOUTS = Path(__file__).parent / "layouts"
GOOD_AND_BAD = {"good": 30, "bad": 30}
TAGS = {"quality": 42, "price": 35, "delivery": 30}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(rows, form="json"):
    """Rows in one of the forms that they pass through."""
    if form == "table":
        return pd.DataFrame(rows)
    if form == "csv":
        pd.DataFrame(rows).to_csv("a.csv", index=False)
    elif form == "parquet":
        pq.write_table(pa.Table.from_pandas(pd.DataFrame(rows)), "a.parquet")
    else:
        Path(f"a.{form}").write_text(json.dumps(rows) if form == "json" else "\n".join(map(json.dumps, rows)))
    return f"a.{form}"


def labelled(data, **options):
    source = open_input(data, InputOptions.of(TrainSettings(train="a", out="run", **options)), "required")
    return [(row["text"], row["label"]) for frame in source.rows() for row in frame.to_pylist()]


@pytest.mark.parametrize(
    ("name", "text", "label", "classes"),
    [
        ("spacy-cats.jsonl", "text", "cats", TAGS),
        ("label-studio.json", "data.text", "sentiment", GOOD_AND_BAD),
        ("doccano-one-label.jsonl", "text", "label", GOOD_AND_BAD),
        ("bare-names-as-text.csv", "text", "labels", TAGS),
        ("hash-joined.csv", "text", "labels", TAGS),
        ("prodigy-binary.jsonl", "text", "label", {"good": 20, "bad": 20}),
        ("nli-dash.jsonl", "sentence1", "gold_label", {"entailment": 19, "neutral": 19, "contradiction": 19}),
        ("fasttext.txt", "text", "label", GOOD_AND_BAD),
        ("folder-per-class", "text", "label", {"good": 4, "bad": 4}),
        ("spam-spill.csv", "v2", "v1", GOOD_AND_BAD),
        ("tweets-date-no-header.csv", "column_6", "column_1", {"0": 30, "4": 30}),
        ("news-title-body-no-header.csv", "column_2,column_3", "column_1", dict.fromkeys("1234", 15)),
        ("id-beside-label.tsv", "column_1", "column_2", dict.fromkeys("01234", 12)),
        ("label-and-confidence.csv", "text", "shop_sentiment", GOOD_AND_BAD),
    ],
)
def test_a_layout_trains_and_predicts_with_no_flag(train, tiny_model, name, text, label, classes):
    path = LAYOUTS / name
    summary = tp.inspect(path, model=tiny_model)
    assert (summary["columns"]["text"], summary["columns"]["labels"]) == (text, [label])
    assert summary["classes"] == classes
    assert summary["task"] == ("multi-label" if classes is TAGS else "classification")

    metrics = train(path, dev=path, test=path, max_steps=1, include_seen=True)
    model, rows = tp.load_model("run/model"), summary["rows"] - summary["no_label"]["rows"]
    scores = tp.evaluate(model, path, include_seen=True)
    assert metrics["dev"]["rows"] == metrics["test"]["rows"] == scores["rows"] == rows
    answers, own = model.predict(path), pa.Table.from_batches(tp.read_frames(path))
    assert answers.select(own.column_names).equals(own) and not answers["prediction"].null_count
    if not summary["columns"]["pair"]:
        plain = {"id": [1, 2], "text": ["it works well", "it broke at once"]}
        assert (model.probabilities(plain) == model.probabilities(plain["text"])).all()


@pytest.mark.parametrize("name", ["label-first.label", "at-separated.txt", "single-quoted.csv"])
def test_the_advice_for_a_rare_layout_reads_it(tiny_model, capsys, name):
    assert run_command("train", "--train", LAYOUTS / name, "--out", "run", "--model", tiny_model) == 2
    flags = shell_words(re.search(r"[Pp]ass (--.*?)\.?$", capsys.readouterr().err)[1])
    assert run_command("inspect", LAYOUTS / name, "--model", tiny_model, "--json", *flags) == 0
    assert list(json.loads(capsys.readouterr().out)["classes"].values()) == [30, 30]
    texts = [
        text
        for text, _ in labelled(
            LAYOUTS / name, **{k[2:]: v for k, v in zip(flags[::2], flags[1::2], strict=True)}
        )
    ]
    assert all(text.startswith("The ") and text.endswith(".") for text in texts)


def annotation(*choices, **more):
    result = {
        "from_name": "mood",
        "to_name": "review",
        "type": "choices",
        "value": {"choices": list(choices)},
    }
    return {"result": [result] if choices else [], "was_cancelled": False, "ground_truth": False, **more}


@pytest.mark.parametrize("form", ["json", "jsonl", "csv", "parquet", "table"])
def test_label_studio_takes_the_majority(caplog, form):
    tasks = {
        "all agree": [annotation("good"), annotation("good")],
        "two of three": [annotation("good"), annotation("bad"), annotation("bad")],
        "a tie": [annotation("good"), annotation("bad")],
        "ground truth": [annotation("good", ground_truth=True), annotation("bad"), annotation("bad")],
        "one cancelled": [annotation("good", was_cancelled=True), annotation("bad")],
        "only cancelled": [annotation("good", was_cancelled=True)],
        "empty result": [annotation()],
        "not begun": [],
    }
    rows = [
        {
            "id": n,
            "annotations": done,
            "predictions": [annotation("bad")],
            "data": {"review": text, "label": "x"},
        }
        for n, (text, done) in enumerate(tasks.items())
    ]
    expected = {"all agree": "good", "two of three": "bad", "ground truth": "good", "one cancelled": "bad"}
    assert dict(labelled(save(rows, form))) == expected
    for notice in [
        "3 rows skipped, cancelled",
        "1 row on which annotators disagree, kept with",
        "disagree, left out because no label",
    ]:
        assert notice in caplog.text


def test_one_of_several_controls_must_be_named():
    stars = [{"from_name": name, "value": {"rating": 4}} for name in ("speed", "taste")]
    span = {"from_name": "parts", "value": {"start": 0, "end": 2, "choices": ["x"]}}
    path = save([{"data": {"text": "so good"}, "annotations": [{"result": [*stars, span]}]}], "jsonl")
    with pytest.raises(tp.TextprepError, match=r"any of 'speed', 'taste'\. .*--label-column"):
        labelled(path)
    assert labelled(path, label_column="taste") == [("so good", "4")]


@pytest.mark.parametrize("form", ["json", "csv"])
def test_label_studios_flat_exports_have_a_row_for_each_annotation(caplog, form):
    both = {"choices": ["late", "broken"]}
    answers = [
        (1, "late"),
        (2, json.dumps(both) if form == "csv" else both),
        (1, "late"),
        (1, "broken"),
        (3, None),
    ]
    rows = [
        {"annotation_id": n, "annotator": n % 2, "created_at": "2024-03-01T10:00:00.1Z", "id": task}
        | {"lead_time": 1.5 * n, "fault": answer, "story": f"the parcel number {task}"}
        for n, (task, answer) in enumerate(answers)
    ]
    expected = [("the parcel number 1", "['late']"), ("the parcel number 2", "['broken', 'late']")]
    assert labelled(save(rows, form)) == expected
    assert "2 rows merged" in caplog.text and "1 row skipped" in caplog.text


def test_an_unlabelled_export_gets_a_prediction_for_each_row(finished_run):
    model, texts = tp.load_model(finished_run / "model"), ["a warm film", "a dull plot", "a warm film"]
    expected = model.predict(texts)["prediction"]
    for rows in [
        [
            {"id": 1, "annotations": [], "data": {"review": text}, "file_upload": "my new texts.csv"}
            for text in texts
        ],
        [{"data": {"text": text}} for text in texts],
        [{"id": 1, "text": text, "label": [], "Comments": []} for text in texts],
        [{"text": text, "label": "good", "answer": "ignore", "_input_hash": 1} for text in texts],
        [{"text": text, "cats": {}} for text in texts],
    ]:
        assert model.predict(save(rows))["prediction"] == expected
        with pytest.raises(tp.TextprepError, match=r"no label|no rows with both"):
            tp.evaluate(model, "a.json")


def test_prodigy():
    def binary(*rows):
        return save(
            [{"text": t, "label": x, "answer": a, "_input_hash": len(t)} for t, x, a in rows], "jsonl"
        )

    passes = [("a", "X", "accept"), ("bb", "X", "reject"), ("a", "Y", "accept"), ("bb", "Y", "accept")]
    assert labelled(binary(*passes, ("ccc", "X", "ignore"))) == [("a", "['X', 'Y']"), ("bb", "['Y']")]
    assert labelled(binary(*passes[:2], ("ccc", "X", "ignore"))) == [("a", "accept"), ("bb", "reject")]
    assert labelled(binary(*passes[1:3], ("ccc", "X", "Accept "), ("dddd", "X", "?"))) == [
        ("a", "Y"),
        ("ccc", "X"),
    ]
    choices = [("a", ["X"], "accept"), ("b", ["Y"], "accept"), ("c", ["X"], "reject"), ("d", [], "accept")]
    options = [{"id": "X", "text": "The first"}, {"id": "Y", "text": "The second"}]
    path = save([{"text": t, "options": options, "accept": x, "answer": a} for t, x, a in choices], "jsonl")
    assert labelled(path) == [("a", "X"), ("b", "Y")]
    assert labelled(path, task="multi-label") == [("a", "['X']"), ("b", "['Y']"), ("d", "[]")]


def test_spacys_cats_are_classes_if_they_exclude_each_other():
    rows = [{"text": "a", "cats": {"X": 1.0, "Y": 0.0}}, {"text": "b", "cats": {"X": False, "Y": True}}]
    assert labelled(save([*rows, {"text": "c", "cats": {}}])) == [("a", "X"), ("b", "Y")]
    assert labelled(save([*rows, {"text": "c", "cats": {"X": 0, "Y": 0}}]))[1:] == [
        ("b", "['Y']"),
        ("c", "[]"),
    ]


def test_lists_of_one_label_are_classes():
    cells = [["X"], ["Y"], []]
    assert labelled({"text": list("abc"), "label": cells}) == [("a", "X"), ("b", "Y")]
    assert labelled({"text": list("abc"), "tags": cells}) == [("a", "['X']"), ("b", "['Y']"), ("c", "[]")]


def test_doccanos_files_of_several_annotators_are_merged():
    for name, labels in {"ann": "XY", "bo": "XX", "cy": " Y"}.items():
        rows = [{"id": n, "text": f"t{n}", "label": x.split(), "Comments": []} for n, x in enumerate(labels)]
        Path(save(rows, "jsonl")).rename(f"{name}.jsonl")
    assert labelled(".") == [("t0", "X"), ("t1", "Y")]


def test_fasttext():
    Path("a.train").write_text("__label__a __label__b one, two\nthree four __label__b\nno mark\n")
    assert labelled("a.train") == [("one, two", "['a', 'b']"), ("three four", "['b']")]
    Path("a.txt").write_text("__label__a\tone two\n__label__b\tthree four\n__label__a\tfive six\n")
    assert labelled("a.txt")[0] == ("one two", "__label__a")


def test_folders_of_classes_and_of_tables(caplog):
    files = {
        "neg/1_2.txt": "so\ndull\n",
        "neg/2_1.txt": "bad",
        "pos/10": "café très serré",
        "pos/9": "thé très léger",
    }
    files |= {"unsup/1.txt": "a", "unsup/2.txt": "b", "urls_pos.txt": "http://a", "pos/.DS_Store": "\0"}
    for name, text in files.items():
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Path("set", name).write_bytes(text.encode("cp1252"))
    assert labelled("set") == [
        ("so\ndull", "neg"),
        ("bad", "neg"),
        ("thé très léger", "pos"),
        ("café très serré", "pos"),
    ]
    assert "9 (like 1 more) is not UTF-8" in caplog.text
    assert f"no label left out: {Path('set/unsup/1.txt')}" in caplog.text
    Path("set/urls_pos.txt").unlink()
    Path("set/a.csv").write_text("text,label\nfine,pos\n")
    assert labelled("set") == [("fine", "pos")]


@pytest.mark.parametrize("form", ["jsonl", "csv", "parquet", "table"])
def test_nested_records(form):
    rows = [{"id": n, "doc": {"parts": {"body": f"it is number {n}"}, "kind": "ab"[n % 2]}} for n in range(4)]
    data = save(rows, form)
    expected = [(f"it is number {n}", "ab"[n % 2]) for n in range(4)]
    assert labelled(data) == labelled(data, text_column="doc.parts.body", label_column="Doc.Kind") == expected
    for flag in ("text_column", "label_column"):
        with pytest.raises(tp.TextprepError, match=r"a path inside it: .*'doc\.kind'"):
            labelled(data, **{flag: "doc"})


def test_metadata_does_not_outrank_plain_columns():
    meta = {"text": "from the shop", "score": 0.5, "label": "new"}
    rows = [{"review": f"it is number {n}", "art": "ab"[n % 2], "meta": meta} for n in range(4)]
    assert labelled(save(rows))[1] == ("it is number 1", "b")


def test_spans_are_no_labels():
    with pytest.raises(tp.TextprepError, match="Found no label"):
        labelled(save([{"id": 1, "text": "Ann left", "label": [[0, 3, "PER"]], "Comments": []}]))


def test_the_first_annotation_may_come_late(monkeypatch):
    monkeypatch.setattr(opening, "FRAME_ROWS", 2)
    done = [[], [], [annotation("good")], [annotation("bad")]]
    rows = [{"data": {"text": f"t{n}"}, "annotations": one} for n, one in enumerate(done)]
    assert labelled(save(rows, "table")) == [("t2", "good"), ("t3", "bad")]


def test_choices_are_known_without_label_studios_other_columns():
    rows = [{"text": "a", "topic": "X"}, {"text": "b", "topic": {"choices": ["X", "Y"]}}]
    assert labelled(save(rows)) == [("a", "['X']"), ("b", "['X', 'Y']")]


def test_a_path_may_pick_one_of_the_cats():
    assert labelled(LAYOUTS / "spacy-cats.jsonl", label_column="cats.delivery")[0][1] == "0.0"
