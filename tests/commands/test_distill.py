import json
import random
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers

import textprep as tp
from tests import tiny
from tests.command_line import run_command
from textprep.base import hub
from textprep.runs.distilling import student, teacher

TEXTS = [text for text, _ in tiny.reviews(150, seed=5)]
FRESH = [text for text, _ in tiny.reviews(60, seed=6)]


def table(rows):
    return pa.table(dict(zip(("text", "label"), zip(*rows, strict=True), strict=True)))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return tiny.save_roberta(tmp_path_factory.mktemp("student"), num_hidden_layers=1)


@pytest.fixture
def distill(finished_run, small, tmp_path):
    def run(rows=None, teacher=finished_run, out="student", **settings):
        defaults = {"model": small, "learning_rate": 5e-3, "quiet": True, "device": "cpu"}
        defaults |= {} if "max_steps" in settings else {"num_epochs": 12}
        rows = pa.table({"text": TEXTS}) if rows is None else rows
        return tp.distill(teacher, rows, out=tmp_path / out, **defaults | settings)

    return run


@pytest.fixture
def taught(monkeypatch, small):
    """What the student is trained on: each text, and its target."""
    found, real = [], student.checked_split

    def spy(train_frames, dev_to_learn, dev, rows, recipe, scratch):
        for frame in train_frames():
            decoded = tp.decode(frame["input_ids"], recipe.preprocessor.tokenizer).to_pylist()
            found.extend(zip(decoded, frame["label"].to_pylist(), strict=True))
        return real(train_frames, dev_to_learn, dev, rows, recipe, scratch)

    monkeypatch.setattr(student, "checked_split", spy)
    return found


@pytest.fixture
def teacher_rows(monkeypatch):
    """The rows that were given to the teacher, for each file of logits."""
    counts, real = [], teacher.np.savez
    monkeypatch.setattr(
        teacher.np, "savez", lambda file, logits: counts.append(len(logits)) or real(file, logits=logits)
    )
    return counts


def test_unlabelled_texts_teach_a_student_and_the_result_says_what_was_lost(distill, finished_run, tmp_path):
    dev, out = table(tiny.reviews(80, seed=7)), tmp_path / "student"
    metrics = distill(dev=dev)
    found, compared = (
        metrics["distillation"],
        tp.compare(finished_run, out, on=dev, include_seen=True)["models"],
    )
    assert metrics["dev"]["accuracy"] > 0.9
    assert found["teacher"]["dev"]["loss"] == pytest.approx(compared[0]["scores"]["loss"], abs=1e-5)
    assert found["differences"]["loss"]["value"] == pytest.approx(
        compared[1]["differences"]["loss"]["value"], abs=1e-5
    )
    assert found["agreement"]["accuracy"] == 1 - compared[1]["differing_rows"]["count"] / 80
    assert found["student"]["megabytes"] == (out / "model/model.safetensors").stat().st_size / 1e6
    assert found["student"]["megabytes"] < found["teacher"]["megabytes"]
    assert "Against the teacher" in (out / "report.html").read_text(encoding="utf-8")

    ours = tp.load_model(out)
    assert ours.labels == tp.load_model(finished_run).labels
    answers = transformers.pipeline("text-classification", str(out / "model"))(FRESH)
    assert [answer["label"] for answer in answers] == ours.predict(FRESH)["prediction"].to_pylist()


def test_a_target_is_the_teachers_probabilities_with_the_label_mixed_in(distill, finished_run, taught):
    rows = [("a lovely film", "bad"), ("a dull film", None), ("warm", "GOOD")]
    distill(table(rows), dev_fraction=0, label_weight=0.25, max_steps=1)
    model = tp.load_model(finished_run)
    expected = model.probabilities([text for text, _ in rows])
    for row, label in [(0, "bad"), (2, "good")]:
        expected[row] = 0.75 * expected[row] + 0.25 * (np.array(model.labels) == label)
    assert [target for _, target in taught] == pytest.approx(expected, abs=1e-6)


def test_dev_rows_are_never_among_the_students_texts(distill, taught, caplog):
    generator, words = random.Random(0), ["lovely", "dull", "film"]
    rows = sorted({" ".join(generator.choices(words, k=3)) for _ in range(40)})
    dev = pa.table({"text": [f" {text.upper()}" for text in rows[::2]]})
    distill(pa.table({"text": rows}), dev=dev, max_steps=1)
    seen = {text for text, _ in taught}
    assert seen == set(rows[1::2])
    assert f"{len(dev)} of the {len(rows)} texts are dev rows too" in caplog.text


def test_without_labels_the_scores_are_named_as_agreement(distill, taught, tmp_path, caplog):
    metrics = distill(num_epochs=2)
    found = metrics["distillation"]
    assert metrics["dev"]["rows"] + len(taught) == len(TEXTS)
    assert found["dev_targets"] == "teacher" and "differences" not in found
    assert found["agreement"]["accuracy"] == metrics["dev"]["accuracy"]
    assert "agreement with the teacher" in caplog.text
    card = (tmp_path / "student/model/README.md").read_text(encoding="utf-8")
    assert "this score measures agreement with the teacher" in card


@pytest.mark.parametrize("task", ["multi-label", "regression", "pairs"])
@pytest.mark.slow
def test_any_task(distill, train, tmp_path, task):
    def rows(count, seed):
        reviews = tiny.reviews(count, seed)
        if task == "pairs":
            return table(reviews).append_column("other", pa.array(["the film"] * count))
        if task == "regression":
            return table([(text, 1990 + 20 * (label == "good") + len(text) / 100) for text, label in reviews])
        return table([(text, f"{label}|{'cast' if 'cast' in text else 'other'}") for text, label in reviews])

    columns = {"text_column": "text", "pair_column": "other"} if task == "pairs" else {"task": task}
    train(rows(200, 0), out="teacher", num_epochs=12, metric="loss", **columns)
    metrics = distill(
        rows(200, 1).drop_columns("label"), tmp_path / "teacher", dev=rows(50, 2), metric="loss"
    )
    theirs, ours = (tp.evaluate(tmp_path / name, rows(50, 2)) for name in ("teacher", "student"))
    if task == "regression":
        assert ours["rmse"] < 4 and metrics["distillation"]["teacher"]["dev"]["rmse"] == pytest.approx(
            theirs["rmse"], abs=1e-3
        )
    else:
        [metric] = metrics["distillation"]["agreement"]
        assert ours[metric] == pytest.approx(metrics["dev"][metric]) and ours[metric] > 0.8
        assert metrics["distillation"]["teacher"]["dev"][metric] == pytest.approx(theirs[metric])


@pytest.mark.parametrize("method", ["auto", "few-shot"])
def test_it_resumes_bit_for_bit_without_asking_the_teacher_again(distill, tmp_path, teacher_rows, method):
    path = tiny.write_csv(tmp_path / "texts.csv", [[text] for text in TEXTS], header="text")
    settings = {"num_epochs": 2, "method": method}
    distill(path, out="whole", **settings)
    assert distill(path, callbacks=[tiny.stop_at(5)], **settings)["train"]["stopped"] == "callback"
    teacher_rows.clear()
    assert run_command("distill", "--out", tmp_path / "student", "--resume") == 0
    assert tiny.weights_of(tmp_path / "student") == tiny.weights_of(tmp_path / "whole")
    assert not teacher_rows


def test_stored_logits_serve_only_their_own_teacher_and_rows(
    distill, finished_run, train, tmp_path, teacher_rows, monkeypatch
):
    monkeypatch.setattr(teacher, "_ROWS_IN_A_FILE", 100)
    settings, folder = {"dev_fraction": 0, "max_steps": 1, "overwrite": True}, tmp_path / "student/teacher"
    distill(**settings)
    (folder / "notes.txt").write_text("mine")
    distill(seed=1, **settings)
    assert teacher_rows == [100, 50]
    distill(pa.table({"text": TEXTS[:120]}), **settings)
    assert teacher_rows[2:] == [20] and len(list(folder.glob("*.npz"))) == 2

    damaged = max(folder.glob("*.npz"), key=lambda path: path.stat().st_size)
    damaged.write_bytes(damaged.read_bytes()[:400] + b"?" + damaged.read_bytes()[401:])
    distill(pa.table({"text": TEXTS[:120]}), **settings)
    assert teacher_rows[3:] == [100]

    train(out="other", max_steps=1, max_length=24)
    distill(teacher=tmp_path / "other", **settings)
    assert teacher_rows[4:] == [100, 50]
    train(out="student", max_steps=1, overwrite=True)
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_the_student_reads_texts_as_its_teacher_does(distill, train, tmp_path):
    train(out="teacher", max_steps=1, text_steps=[tp.lower], max_length=6, keep="all")
    distill(teacher=tmp_path / "teacher", max_steps=1)
    theirs, ours = (
        json.loads((tmp_path / name / "model/textprep.json").read_text(encoding="utf-8"))
        for name in ("teacher", "student")
    )
    del ours["checksums"], theirs["checksums"]
    assert ours == theirs


@pytest.mark.slow
def test_a_student_exports_to_int8_and_an_export_can_teach(distill, tmp_path):
    distill()
    tp.export(tmp_path / "student", tmp_path / "int8", int8=True)
    assert (
        distill(teacher=tmp_path / "int8", out="second", dev=table(tiny.reviews(50, 8)))["dev"]["accuracy"]
        > 0.9
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rows": table([("fine", "good"), ("so so", "neutral")])}, "row 2.*'neutral'.*--label-weight 0"),
        ({"rows": pa.table({"text": [" ", None]})}, "has no texts"),
        ({"dev": pa.table({"text": TEXTS})}, "Every text .* is a dev row"),
        ({"dev": table([("fine", "neutral")])}, "'neutral' is not one of the model's"),
        ({"task": "regression"}, "the model decides the task"),
        ({"metric": "rmse"}, "does not suit"),
        ({"layers": 2}, "Cannot keep 2 layers"),
        ({"ffn_width": 9000}, "Cannot keep 9000 neurons"),
        ({"teacher": None}, "A teacher is required"),
    ],
)
def test_faults_are_told_before_the_teacher_works(distill, teacher_rows, settings, message):
    with pytest.raises(tp.TextprepError, match=message):
        distill(**settings)
    assert not teacher_rows


def test_other_labels_can_be_ignored(distill):
    rows = table([(text, "-1") for text in TEXTS])
    assert distill(rows, label_weight=0, max_steps=1)["distillation"]["dev_targets"] == "teacher"


def test_the_teacher_must_be_trained_and_is_never_replaced(distill, finished_run, small, tmp_path):
    with pytest.raises(tp.TextprepError, match="no classification head"):
        distill(teacher=small)
    shutil.copytree(finished_run, tmp_path / "copy")
    with pytest.raises(tp.TextprepError, match="replace its teacher"):
        distill(teacher=tmp_path / "copy", out="copy", overwrite=True)
    assert tiny.weights_of(tmp_path / "copy") == tiny.weights_of(finished_run)


def test_a_student_keeps_the_lowest_layers(distill, tiny_model, tmp_path):
    distill(model=tiny_model, layers=1, learning_rate=1e-12, max_steps=1)
    ours, whole = (
        transformers.AutoModel.from_pretrained(path) for path in (tmp_path / "student/model", tiny_model)
    )
    assert len(ours.encoder.layer) == 1
    torch.testing.assert_close(ours.encoder.layer[0].state_dict(), whole.encoder.layer[0].state_dict())
    with pytest.raises(tp.TextprepError, match="layers was 1 and is now 2"):
        distill(model=tiny_model, layers=2, learning_rate=1e-12, max_steps=1, resume=True)


def test_a_pruned_student_learns(distill, tmp_path):
    assert distill(ffn_width=8, patience=99)["distillation"]["agreement"]["accuracy"] > 0.9
    assert transformers.AutoModel.from_pretrained(tmp_path / "student/model").config.intermediate_size == 8


@pytest.mark.parametrize("method", ["fine-tune", "few-shot"])
def test_a_pruned_student_resumes(distill, tmp_path, method):
    recipe = {"ffn_width": 8, "method": method, "max_steps": 10}
    distill(**recipe)
    distill(out="broken", callbacks=[lambda event: event.step == 5 and event.stop()], **recipe)
    with pytest.raises(tp.TextprepError, match="ffn_width was 8 and is now 9"):
        distill(out="broken", resume=True, **recipe | {"ffn_width": 9})
    distill(out="broken", resume=True, **recipe)
    assert tiny.weights_of(tmp_path / "broken") == tiny.weights_of(tmp_path / "student")


@pytest.mark.parametrize(
    ("text", "labels", "expected"),
    [
        ("a lovely film", 2, ["e5-small-v2", "fine-tune", 9, 640]),
        ("a lovely film", 16, ["all-MiniLM-L6-v2", "few-shot", None, None]),
        ("ein wunderbarer Spielfilm", 2, ["paraphrase-multilingual-MiniLM-L12-v2", "fine-tune", None, None]),
    ],
)
def test_the_default_student_suits_the_texts_and_the_labels(
    train, tmp_path, monkeypatch, text, labels, expected
):
    ten_layers = tiny.save_roberta(tmp_path / "ten", num_hidden_layers=10, intermediate_size=700)
    find = hub.model_folder
    monkeypatch.setattr("textprep.runs.defaults.is_english", lambda texts, **_: "film" in texts[0].split())
    monkeypatch.setattr(
        hub, "model_folder", lambda name: ten_layers if name.endswith(expected[0]) else find(name)
    )
    train(table([(f"{text} {row}", f"kind {row % labels}") for row in range(32)]), out="teacher", max_steps=1)
    rows = pa.table({"text": [f"{text} {row}" for row in range(12)]})
    tp.distill(tmp_path / "teacher", rows, out=tmp_path / "student", max_steps=1)
    stored = json.loads((tmp_path / "student/settings.json").read_text(encoding="utf-8"))
    assert [stored["model"].split("/")[1], *map(stored.get, ["method", "layers", "ffn_width"])] == expected
