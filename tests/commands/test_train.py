import json
import random

import pyarrow.parquet as pq
import pytest
import torch
import transformers
from safetensors.torch import load_file

import textprep as tp
from tests import tiny
from textprep.frames import blocks


def three_topics(rows):
    generator, topics = random.Random(0), {"good": ["+++"], "bad": ["###"], "odd": ["zzz"]}
    chosen = [[topic for topic in topics if generator.random() < 0.5] or ["odd"] for _ in range(rows)]
    return [(tiny.sentence(generator, *(topics[topic] for topic in row)), row) for row in chosen]


def test_a_file_and_a_folder_are_enough(finished_run):
    metrics = json.loads((finished_run / "metrics.json").read_text(encoding="utf-8"))
    assert metrics["dev"]["rows"] == 12
    assert metrics["dev"]["accuracy"] == 1
    assert metrics["train"]["rows"] == 108 * 20
    assert metrics["train"]["steps"] == 7 * 20
    assert "confusion" in (finished_run / "report.html").read_text(encoding="utf-8").lower()


def test_transformers_pipeline_gives_our_answers(finished_run):
    texts = ["a lovely film", "so dull <pad> </s>", "the plot is " * 30 + "great"]
    pipeline = transformers.pipeline("text-classification", str(finished_run / "model"), device="cpu")
    for theirs, ours in zip(
        pipeline(texts, truncation=True), tp.predict(finished_run, texts).to_pylist(), strict=True
    ):
        assert theirs["label"] == ours["prediction"]
        assert theirs["score"] == pytest.approx(ours[f"probability_{ours['prediction']}"], abs=1e-6)


def test_the_saved_settings_repeat_the_run(finished_run, tmp_path):
    tp.train(config=finished_run / "settings.json", out=tmp_path)
    assert tiny.weights_of(tmp_path) == tiny.weights_of(finished_run)


def test_a_finished_run_is_not_overwritten_unasked(train, tmp_path):
    train(max_steps=2)
    before = tiny.weights_of(tmp_path / "run")
    with pytest.raises(tp.TextprepError, match=r"finished run.*--overwrite"):
        train(max_steps=3)
    with pytest.raises(tp.TextprepError, match="over the limit of 512"):
        train(max_length=514, overwrite=True)
    assert tiny.weights_of(tmp_path / "run") == before
    assert train(max_steps=3, overwrite=True)["train"]["steps"] == 3


@pytest.mark.parametrize("name", ["settings.json", "predictions.csv", "model/net.py", "model.safetensors"])
@pytest.mark.parametrize("resume", [False, True])
def test_the_users_own_files_are_left_alone(train, tmp_path, name, resume):
    path = tmp_path / "run" / name
    path.parent.mkdir(parents=True)
    path.write_text("{}")
    with pytest.raises(tp.TextprepError, match="Choose another --out"):
        train(resume=resume)
    assert path.read_text(encoding="utf-8") == "{}"


def test_each_file_has_its_own_decimal_mark_and_column_order(train, tmp_path):
    rows = [(text, 1 + number / 8) for number, (text, _) in enumerate(tiny.reviews(24))]
    (tmp_path / "de.tsv").write_text("".join(f"{text}\t{score}\n".replace(".", ",") for text, score in rows))
    (tmp_path / "en.tsv").write_text("".join(f"{score:.3f}\t{text}\n" for text, score in rows))
    (tmp_path / "test.tsv").write_text("".join(f"{text}\t{score:.3f}\n" for text, score in rows))
    metrics = train(
        tmp_path / "de.tsv",
        dev=tmp_path / "en.tsv",
        test=tmp_path / "test.tsv",
        max_steps=1,
        include_seen=True,
    )
    assert metrics["dev"]["rmse"] == pytest.approx(metrics["test"]["rmse"]) == pytest.approx(0.87, abs=0.05)


def test_a_head_is_kept_for_the_same_labels_in_another_order(train, tiny_model, finished_run, tmp_path):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(finished_run / "model")
    for weight in model.classifier.out_proj.parameters():
        weight.data = weight.data.flip(0)
    model.config.id2label, model.config.label2id = {0: "GOOD", 1: "BAD"}, {"GOOD": 0, "BAD": 1}
    model.save_pretrained(tmp_path / "sharded", max_shard_size="60KB")
    tp.load_tokenizer(tiny_model).save(tmp_path / "sharded")
    assert not (tmp_path / "sharded" / "model.safetensors").exists()
    metrics = train(model=tmp_path / "sharded", max_steps=1, learning_rate=1e-9)
    assert metrics["dev"]["loss"] < 0.1


def test_unusable_rows_are_reported_and_spellings_merged(train, tmp_path, caplog):
    rows = [*tiny.reviews(20), ("", "good"), ("no label", " "), ("lovely", " GOOD")]
    metrics = train(tiny.write_csv(tmp_path / "d.csv", rows), num_epochs=1, dev_fraction=0)
    assert metrics["train"]["rows"] == 21
    assert "dev" not in metrics
    assert "1 row with no text left out: " in caplog.text and "d.csv, line 22" in caplog.text
    assert "1 row with no label left out: " in caplog.text and "d.csv, line 23" in caplog.text
    assert "one class: 'good', ' GOOD'" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no rows"),
        ([("a film", "good"), ("a plot", "Good")], "at least two classes"),
        ([("a", "")], "no rows"),
    ],
)
def test_files_with_nothing_to_learn(train, tmp_path, rows, message):
    with pytest.raises(tp.TextprepError, match=message):
        train(tiny.write_csv(tmp_path / "d.csv", rows))


def test_an_unknown_dev_label_is_refused_before_training(train, tmp_path):
    with pytest.raises(tp.TextprepError, match=r"dev\.csv, line 3: the label 'fine'"):
        train(dev=tiny.write_csv(tmp_path / "dev.csv", [("a", "good"), ("b", "fine")], "sentence,class"))


@pytest.mark.parametrize("layout", ["separated", "json", "columns"])
@pytest.mark.slow
def test_multi_label(train, tmp_path, layout):
    rows, path = three_topics(200), tmp_path / ("d.jsonl" if layout == "json" else "d.csv")
    if layout == "json":
        path.write_text("\n".join(json.dumps({"text": text, "labels": labels}) for text, labels in rows))
    elif layout == "separated":
        tiny.write_csv(path, [(text, "|".join(labels)) for text, labels in rows])
    else:
        ticks = [(text, *(int(name in labels) for name in ("bad", "good", "odd"))) for text, labels in rows]
        tiny.write_csv(path, ticks, "text,bad,good,odd")
    metrics = train(path, class_weights="balanced", num_epochs=35, learning_rate=3e-3)
    assert list(metrics["dev"]["per_class"]) == ["bad", "good", "odd"]
    assert tp.evaluate(tmp_path / "run", path, include_seen=True)["micro_f1"] > 0.9
    answers = tp.predict(tmp_path / "run", [text for text, _ in rows])["prediction"].to_pylist()
    if layout == "columns":
        with pytest.raises(tp.TextprepError, match="needs all of the label columns"):
            tp.evaluate(tmp_path / "run", tiny.write_csv(path, [row[:3] for row in ticks], "text,bad,good"))
    assert sum(answer == sorted(labels) for answer, (_, labels) in zip(answers, rows, strict=True)) > 150


def test_regression_on_pairs_in_any_unit(train, tmp_path):
    rows = [("the film", text, f"{9000 if label == 'good' else 1000},5") for text, label in tiny.reviews(120)]
    path = tmp_path / "d.csv"
    path.write_text("sentence1;sentence2;score\n" + "\n".join(";".join(row) for row in rows))
    metrics = train(path, metric="rmse", patience=99)
    assert metrics["dev"]["rmse"] < 800
    [ours] = tp.predict(tmp_path / "run", [("the film", "a lovely plot")])["prediction"].to_pylist()
    pipeline = transformers.pipeline("text-classification", str(tmp_path / "run" / "model"), device="cpu")
    assert ours == pytest.approx(
        pipeline({"text": "the film", "text_pair": "a lovely plot"})["score"], rel=1e-4
    )
    assert ours == pytest.approx(9000, abs=1500)
    again = train(path, "again", model=tmp_path / "run", max_steps=1, learning_rate=1e-9)
    assert again["dev"]["rmse"] == pytest.approx(metrics["dev"]["rmse"], rel=1e-2)


def test_class_weights_move_the_answer(train, tmp_path, caplog):
    rows = [(f"film {row}", "rare" if row % 5 == 0 else "usual") for row in range(50)]
    same = tiny.write_csv(tmp_path / "d.csv", [("a film", label) for _, label in rows])
    for out, weights, answer in [("plain", None, "usual"), ("weighted", "RARE=40", "rare")]:
        train(same, out, dev=same, class_weights=weights, max_steps=30, include_seen=True)
        assert f"predicts one class only, '{answer}'" in caplog.text


def test_starting_from_another_run(train, finished_run, tmp_path):
    start = {"model": finished_run / "model", "max_steps": 1, "learning_rate": 1e-9}
    assert train(**start)["dev"]["accuracy"] == 1
    renamed = tiny.write_csv(tmp_path / "d.csv", [(text, label + "ish") for text, label in tiny.reviews(40)])
    train(renamed, "new", **start)
    old, new = (load_file(run / "model" / "model.safetensors") for run in (finished_run, tmp_path / "new"))
    moved = {name for name in old if not torch.allclose(old[name], new[name], atol=1e-6)}
    assert moved == {name for name in old if name.startswith("classifier.")}


def test_test_predictions_are_in_input_order(train, tmp_path):
    rows = [(number, text, label) for number, (text, label) in enumerate(tiny.reviews(30, seed=1))]
    metrics = train(test=tiny.write_csv(tmp_path / "test.csv", rows, "id,text,label"))
    [frame] = tp.read_frames(tmp_path / "run" / "predictions.csv")
    assert frame["id"].to_pylist() == [str(number) for number in range(30)]
    right = sum(row["label"] == row["prediction"] for row in frame.to_pylist())
    assert metrics["test"]["accuracy"] == pytest.approx(right / 30)


def test_a_token_budget(train):
    sizes = []
    metrics = train(
        max_tokens=64,
        num_epochs=10,
        callbacks=[lambda e: sizes.append(e.values.get("rows")) if e.kind == "step" else 0],
    )
    assert sum(sizes) == metrics["train"]["rows"] == 1080
    assert len(set(sizes)) > 2
    assert metrics["dev"]["accuracy"] == 1
    with pytest.raises(tp.TextprepError, match="over --max-tokens 5"):
        train(out="other", max_tokens=5)


@pytest.mark.slow
def test_data_larger_than_memory_trains_the_same(train, tmp_path, monkeypatch):
    by_label = tiny.write_csv(tmp_path / "sorted.csv", sorted(tiny.reviews(1200), key=lambda row: row[1]))
    assert train(by_label, "in-memory", num_epochs=3)["dev"]["accuracy"] == 1
    monkeypatch.setattr(blocks, "_MEMORY_BYTES", 0)
    spilled = []
    train(
        by_label,
        num_epochs=3,
        callbacks=[lambda _: spilled.extend((tmp_path / "run").glob(".textprep-*/.textprep-rows-*"))],
    )
    assert spilled
    assert tiny.weights_of(tmp_path / "run") == tiny.weights_of(tmp_path / "in-memory")


def test_prepared_data_is_taken_as_it_is(train, tiny_model, reviews_csv, tmp_path):
    prepared = tmp_path / "prepared.parquet"
    assert tp.prepare(reviews_csv, prepared, model=tiny_model, max_length=8) == 120
    table = pq.read_table(prepared)
    assert table.column_names == ["text", "label", "input_ids"]
    train(out="raw", max_length=8, max_steps=5)
    train(prepared, max_steps=5)
    assert tiny.weights_of(tmp_path / "run") == tiny.weights_of(tmp_path / "raw")

    pq.write_table(tp.assign(table, input_ids=[[0, 9, 2]] * 120), tmp_path / "edited.parquet")
    train(tmp_path / "edited.parquet", "edited", max_steps=5)
    assert tiny.weights_of(tmp_path / "edited") != tiny.weights_of(tmp_path / "raw")

    with pytest.raises(tp.TextprepError, match=r"max_length 8 \(this run has 16\)"):
        train(prepared, "longer", max_length=16)
    with pytest.raises(tp.TextprepError, match="prepared with the tokenizer of"):
        train(prepared, "other", model="FacebookAI/roberta-base")


@pytest.mark.parametrize("kind", ["bert", "electra", "deberta-v2", "modernbert"])
def test_other_encoders_train_through_the_same_commands(train, tmp_path, kind):
    tokenizer = tp.load_tokenizer("google-bert/bert-base-uncased")
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    ids = {
        "pad_token_id": 0,
        "bos_token_id": 101,
        "eos_token_id": 102,
        "cls_token_id": 101,
        "sep_token_id": 102,
    }
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer.vocab), **sizes, **ids)
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path / kind)
    tokenizer.save(tmp_path / kind)
    pairs = tiny.write_csv(
        tmp_path / "d.csv", [("a film", *row) for row in tiny.reviews(40)], "premise,hypothesis,label"
    )
    train(pairs, model=tmp_path / kind, max_steps=12, freeze_layers=1, learning_rate=1e-2)
    pipeline = transformers.pipeline("text-classification", str(tmp_path / "run" / "model"), device="cpu")
    theirs = pipeline({"text": "a film", "text_pair": "so dull"})
    ours = tp.predict(
        tmp_path / "run", [("a film", "so dull"), ("a much longer one", "to pad it")]
    ).to_pylist()[0]
    assert ours[f"probability_{theirs['label']}"] == pytest.approx(theirs["score"], abs=1e-6)


def test_dev_rows_that_are_also_trained_on_are_counted(train, tmp_path):
    rows = [(f"{text} {number}", label) for number, (text, label) in enumerate(tiny.reviews(30))]
    dev = [*((text.upper(), label) for text, label in rows[17:20]), *rows[20:]]
    metrics = train(
        tiny.write_csv(tmp_path / "d.csv", rows[:20]),
        dev=tiny.write_csv(tmp_path / "dev.csv", dev),
        max_steps=1,
    )
    assert (metrics["dev"]["rows"], metrics["dev"]["seen_rows"]) == (10, 3)


@pytest.mark.parametrize("labels", [("+", "-", "="), ("@home", "-a|b", "b")])
def test_our_own_predictions_can_be_evaluated(train, tmp_path, labels):
    rows = [(text, labels[number % 3]) for number, (text, _) in enumerate(tiny.reviews(30))]
    metrics = train(
        path := tiny.write_csv(tmp_path / "d.csv", rows), test=path, max_steps=1, include_seen=True
    )
    assert f"'{labels[0]}" in (tmp_path / "run" / "predictions.csv").read_text(encoding="utf-8")
    assert (
        tp.evaluate(tmp_path / "run", tmp_path / "run" / "predictions.csv", include_seen=True)
        == metrics["test"]
    )
