import json

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from safetensors.torch import load_file

import textprep as tp
from tests import tiny
from textprep.config.topics import SENTENCE_MODEL
from textprep.data.language import is_english
from textprep.data.splits import sample
from textprep.runs.methods import probe
from textprep.training import linear
from textprep.training.loop import Loop

TEXTS = ["a lovely film", "the plot is very dull and the cast is tired", "warm"]


def table(rows):
    return pa.table(dict(zip(("text", "label"), zip(*rows, strict=True), strict=True)))


def settings_of(run):
    return json.loads((run / "settings.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module", params=["roberta", "mpnet"])
def run(request, tiny_model, reviews_csv, tmp_path_factory):
    """On our own encoder, and on one of transformers'."""
    folder = tmp_path_factory.mktemp("few-shot")
    model = tiny_model if request.param == "roberta" else tiny.save_other_encoder(folder / "base", "mpnet")
    tp.train(reviews_csv, out=folder / "run", method="few-shot", model=model, num_epochs=2, device="cpu")
    return folder / "run"


def test_no_rows_go_to_a_small_dev_set_and_the_estimate_is_named(run):
    metrics = json.loads((run / "metrics.json").read_text(encoding="utf-8"))
    assert metrics["train"]["distinct_rows"] == 120
    assert "dev" not in metrics
    assert metrics["cross_validation"]["of"] == "frozen embeddings"
    assert (
        metrics["cross_validation"]["accuracy"]
        > metrics["baselines"]["cross_validation"]["trivial"]["accuracy"]
    )
    assert tp.evaluate(run, table(tiny.reviews(100, seed=1)))["accuracy"] > 0.65  # The encoder is random.


def test_its_answers_are_a_linear_layer_on_transformers_mean_embedding(run):
    config, weights = (
        json.loads((run / "model/config.json").read_text(encoding="utf-8")),
        load_file(run / "model/model.safetensors"),
    )
    encoder = transformers.AutoModel.from_pretrained(
        run / "model", config=transformers.AutoConfig.for_model(**config["encoder"])
    )
    weight, bias = (
        value
        for kind in ("weight", "bias")
        for k, value in weights.items()
        if k.startswith("classifier") and k.endswith(kind)
    )
    for text, ours in zip(TEXTS, tp.load_model(run).probabilities(TEXTS), strict=True):
        ids = torch.tensor(tp.encode([text], tp.load_tokenizer(run)).to_pylist())
        mean = encoder(ids).last_hidden_state[0].mean(0).detach()
        assert ours == pytest.approx((weight @ (20 * mean / mean.norm()) + bias).softmax(0).numpy(), abs=1e-4)


def test_transformers_refuses_it(run):
    with pytest.raises(ValueError, match="textprep"):
        transformers.AutoModelForSequenceClassification.from_pretrained(run / "model")


@pytest.mark.slow
def test_its_export_gives_its_answers(run, tmp_path):
    tp.export(run, tmp_path / "onnx")
    exported, ours = (tp.load_model(folder).probabilities(TEXTS) for folder in (tmp_path / "onnx", run))
    assert exported == pytest.approx(ours, abs=1e-4)


def test_training_goes_on_from_it(run, train, tmp_path):
    new_rows = table(tiny.reviews(60, seed=5))
    settings = {"method": "few-shot", "learning_rate": 1e-12, "max_steps": 1, "allow_forgetting": True}
    assert "dev" in train(new_rows, model=run, dev_fraction=0.1, out="more", **settings)
    before, after = (tp.load_model(folder).probabilities(TEXTS) for folder in (run, tmp_path / "more"))
    assert after == pytest.approx(before, abs=1e-5)


@pytest.mark.parametrize("method", ["few-shot", "auto"])
def test_it_resumes_bit_for_bit(train, tmp_path, method):
    rows, settings = table(tiny.reviews(60)), {"method": method, "learning_rate": None}
    train(rows, out="whole", **settings)
    train(rows, callbacks=[tiny.stop_at(5)], **settings)
    train(rows, resume=True, **settings)
    assert tiny.weights_of(tmp_path / "run") == tiny.weights_of(tmp_path / "whole")
    with pytest.raises(tp.TextprepError, match="method was 'few-shot'"):
        train(rows, resume=True, **settings | {"method": "fine-tune"})


@pytest.mark.parametrize(
    ("labels", "metric"),
    [
        (["good", "bad"] * 2, "accuracy"),
        (["good", "bad"], "accuracy"),
        ([["a", "b"], ["c"], ["a"], ["b", "c"]], "micro_f1"),
        ([0.5, 1970.25, 3.5, 2000.75], "spearman"),
    ],
)
def test_a_handful_of_rows_is_enough_for_any_task(train, tmp_path, labels, metric):
    rows = table(zip([text for text, _ in tiny.reviews(4)], labels, strict=False))
    task = {"task": "regression"} if metric == "spearman" else {}
    assert train(rows, method="few-shot", **task)["cross_validation"]["rows"] == len(labels)
    assert tp.evaluate(tmp_path / "run", rows, include_seen=True)[metric] > 0.5


@pytest.mark.parametrize(("labels", "added"), [(["lostCard", "top_up"], 2), (["P1", "P2"], 0), ([0, 1], 0)])
def test_names_that_are_words_are_trained_on_and_not_scored(train, labels, added):
    texts = [text for text, _ in tiny.reviews(20)]
    metrics = train(pa.table({"text": texts, "label": labels * 10}), method="few-shot", num_epochs=1)
    assert metrics["train"]["rows"] == 20 + added
    assert metrics["train"]["distinct_rows"] == metrics["cross_validation"]["rows"] == 20


def test_a_class_that_the_sample_lacks_is_still_learnt(train, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(sample, "_MAX_TOKENS", 12)
    monkeypatch.setattr(sample, "_MAX_LOGITS", 40)
    rows = table([(word, f"c{number}") for number, word in enumerate([*tiny.GOOD, *tiny.BAD])] * 3)
    train(rows, method="few-shot", num_epochs=15)
    assert "6 of the labels are missing from the sample" in caplog.text
    assert tp.evaluate(tmp_path / "run", rows, include_seen=True)["accuracy"] == 1


@pytest.mark.parametrize(("rows", "penalty"), [(38, 0.1), (40, 0.01)])
def test_very_few_rows_start_from_a_softer_head(train, monkeypatch, rows, penalty):
    used, real = [], probe.fit_probe
    monkeypatch.setattr(linear, "_PENALTIES", [0.01])
    monkeypatch.setattr(
        probe, "fit_probe", lambda *given, **more: used.append(given[-1]) or real(*given, **more)
    )
    train(table(tiny.reviews(rows)), method="few-shot", max_steps=1)
    assert used == [penalty]


@pytest.mark.parametrize(("settings", "fits"), [({}, 2), ({"folds": 3}, 4)])
def test_further_fits_keep_the_penalty_that_sets_the_scale_of_the_logits(train, monkeypatch, settings, fits):
    """Left to itself, a fit without some of these rows would have few enough for the softer head."""
    used, real = [], probe.fit_probe
    monkeypatch.setattr(linear, "_PENALTIES", [0.01])
    monkeypatch.setattr(probe, "_VERY_FEW_ROWS_A_CLASS", 60)
    monkeypatch.setattr(
        probe, "fit_probe", lambda *given, **more: used.append(given[-1]) or real(*given, **more)
    )
    train(table(tiny.reviews(120)), method="few-shot", max_steps=1, **settings)
    assert used == [0.01] * fits


@pytest.mark.parametrize(("steps", "second_steps"), [(300, 60), (100, 50), (10, 10)])
def test_the_model_that_only_calibrates_takes_a_share_of_the_steps(train, monkeypatch, steps, second_steps):
    planned = []
    monkeypatch.setattr(
        Loop,
        "run",
        lambda loop, run=Loop.run, **how: planned.append(loop.plan.total_steps) or run(loop, **how),
    )
    train(method="few-shot", batch_size=2, num_epochs=5, max_steps=steps)
    assert planned == [steps, second_steps]


@pytest.mark.parametrize(
    ("rows", "labels", "epochs"),
    [
        (999, ["a", "b"], 5),
        (1000, ["a", "b"], 3),
        (5600, ["a", "b"], 2),
        (1000, [["a"], ["a", "b"]], 5),
        (11_200, [["a"], ["a", "b"]], 2),
        (11_200, [0.5, 1.25, 2.75], 3),
    ],
)
def test_classes_get_fewer_epochs_as_the_rows_grow(train, tmp_path, rows, labels, epochs):
    data = {"text": [f"film {number}" for number in range(rows)], "label": (labels * rows)[:rows]}
    train(data, method="few-shot", callbacks=[tiny.stop_at(1)])
    assert settings_of(tmp_path / "run")["num_epochs"] == epochs


def test_losing_in_cross_validation_is_told(train, caplog):
    train(method="few-shot", max_steps=1)
    assert "frozen embeddings lose to a baseline" in caplog.text


def test_text_that_the_model_cannot_read_is_told(tmp_path, caplog):
    rows = table([("ขอบคุณมาก", "a"), ("ยังไม่ได้รับบัตร", "b"), ("สวัสดีครับ", "a"), ("เงินหาย", "b")])
    english = "sentence-transformers/all-MiniLM-L6-v2"
    tp.train(rows, out=tmp_path, model=english, method="few-shot", max_steps=1, device="cpu")
    assert "tokens are unknown" in caplog.text


def test_dev_rows_are_held_out_when_asked_for(train):
    assert train(method="few-shot", dev_fraction=0.1, max_steps=1)["dev"]["rows"] == 12


def test_a_resumed_run_keeps_the_rates_that_it_began_with(train, tmp_path):
    train(learning_rate=1e-3, callbacks=[tiny.stop_at(2)], max_steps=4)
    assert train(learning_rate=None, resume=True)["train"]["steps"] == 4
    assert settings_of(tmp_path / "run")["head_learning_rate"] is None


def test_only_the_last_layer_has_the_heads_rate(train):
    moved = {}

    def watch(event):
        if event.kind in ("start", "step"):
            for name, weight in event.model.head.named_parameters():
                moved[name] = weight.detach() - moved.get(name, 0)

    train(learning_rate=1e-5, head_learning_rate=1e-2, max_steps=1, schedule="constant", callbacks=[watch])
    assert moved["out_proj.weight"].abs().max() == pytest.approx(1e-2, rel=0.05)
    assert moved["dense.weight"].abs().max() == pytest.approx(1e-5, rel=0.05)


def test_auto_fine_tunes_where_frozen_embeddings_do_not_help(train, tmp_path, caplog):
    caplog.set_level("INFO", "textprep")
    texts = [text for text, _ in tiny.reviews(120)]
    train(
        table(zip(texts, np.random.default_rng(0).choice(["x", "y"], 120), strict=True)),
        method="auto",
        max_steps=1,
        quiet=False,
    )
    assert settings_of(tmp_path / "run")["method"] == "fine-tune"
    assert "Method: fine-tune, because frozen sentence embeddings only reach" in caplog.text


def test_auto_learns_intents_from_two_rows_a_class(tmp_path):
    rows = [
        ("My card has not arrived", "delivery"),
        ("When will the parcel come?", "delivery"),
        ("I want my money back", "refund"),
        ("Please refund this payment", "refund"),
    ]
    tp.train(table(rows), out=tmp_path, method="auto", device="cpu")
    assert settings_of(tmp_path)["model"] == SENTENCE_MODEL
    answers = tp.predict(tmp_path, ["The package is late", "Can you reimburse me?"])
    assert answers["prediction"].to_pylist() == ["delivery", "refund"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("My card still has not arrived, and nobody answers the telephone in your office", True),
        ("wireless keyboard black, stainless steel kettle, leather wallet", True),
        ("Meine Karte ist immer noch nicht angekommen, und niemand geht ans Telefon", False),
        ("Ma carte n'est toujours pas arrivée, et personne ne répond dans votre service", False),
        ("Mi tarjeta todavía no ha llegado y nadie contesta el teléfono de la oficina", False),
        ("Моя карта до сих пор не пришла", False),
        ("我的卡还没有到 iPhone", False),
    ],
)
def test_the_language_is_told_from_english(text, expected):
    assert is_english([text]) == expected
