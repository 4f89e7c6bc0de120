"""What is particular to ModernBERT. The tests that every family must pass are beside this file."""

import json
import sys

import numpy as np
import pytest
import torch
import transformers

import textprep as tp
from tests import tiny
from textprep.base.hub import ModelFiles
from textprep.model.loading import load_classifier
from textprep.model.padded import TransformersClassifier
from textprep.model.weight_names import to_hugging_face
from textprep.steps.ragged import Ragged

CLASSIFIER = "AutoModelForSequenceClassification"
GRANITE = "ibm-granite/granite-embedding-small-english-r2"


def load(folder, **options):
    return load_classifier(ModelFiles.resolve(folder), 2, **{"keep_head": True} | options).eval()


def random_rows(lengths):
    return [np.random.default_rng(length).integers(3, 50, length).tolist() for length in lengths]


def padded(rows):
    return tuple(map(torch.from_numpy, tp.pad(rows, 1)))


@pytest.fixture
def base(tmp_path):
    config = tiny.SMALL_MODERNBERT | {"num_hidden_layers": 2, "classifier_pooling": "mean"}
    return tiny.save_other_encoder(tmp_path / "base", "modernbert", **config)


@pytest.mark.parametrize(
    "config",
    [
        {"classifier_pooling": "mean", "local_attention": 128},
        {"classifier_pooling": "cls", "local_attention": 128},
        {"classifier_pooling": "cls", "num_hidden_layers": 4, "local_attention": 5},
        {"hidden_activation": "silu", "classifier_activation": "silu", "global_attn_every_n_layers": 2},
        {"global_rope_theta": 50.0, "local_rope_theta": 3.0},
    ],
    ids=str,
)
def test_rows_longer_than_the_window_match_transformers(config, tmp_path):
    theirs = tiny.save_random(tmp_path, "modernbert", CLASSIFIER, **config)
    ours = load(tmp_path)
    rows = random_rows([300, 5, 66, 129, 1, 260, 65, 128, 7])
    logits = ours(ours.pack(Ragged.of(rows, "test")))
    expected = theirs(*padded(rows)).logits
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(ours.forward_padded(*padded(rows), None)[0], expected, atol=1e-4, rtol=0)
    for output in (logits, expected):
        torch.nn.functional.cross_entropy(output, torch.arange(len(rows)) % 2).backward()
    gradients = to_hugging_face({name: weight.grad for name, weight in ours.named_parameters()}, "modernbert")
    expected_gradients = {name: weight.grad for name, weight in theirs.named_parameters()}
    torch.testing.assert_close(gradients, expected_gradients, atol=1e-4, rtol=0)

    (tmp_path / "saved").mkdir()
    ours.save(tmp_path / "saved", {})
    saved = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "saved")
    torch.testing.assert_close(saved(*padded(rows)).logits, expected)


def test_a_real_embedding_model_matches_transformers():
    texts = ["a charming , often affecting journey . " * 25, "bleak"]
    inputs = transformers.AutoTokenizer.from_pretrained(GRANITE)(texts, padding=True, return_tensors="pt")
    assert inputs["input_ids"].shape[1] > 128
    assert tp.encode(texts, tp.load_tokenizer(GRANITE))[0].as_py() == inputs["input_ids"][0].tolist()
    theirs = transformers.AutoModel.from_pretrained(GRANITE, dtype="float32")
    with torch.no_grad():
        expected = theirs(**inputs).last_hidden_state[:, 0]
        torch.testing.assert_close(tp.load_encoder(GRANITE)(**inputs), expected, atol=1e-4, rtol=0)


def test_a_long_row_does_not_widen_the_bins_of_short_rows(tmp_path):
    tiny.save_random(tmp_path, "modernbert", CLASSIFIER, max_position_embeddings=2048)
    model = load(tmp_path)

    def attention_pairs(lengths):
        groups = model.pack(Ragged.of(random_rows(lengths), "test")).tokens.groups
        return sum(bins * width**2 for bins, width in (group.slot_to_row.shape for group in groups))

    short = [20] * 31
    assert attention_pairs([2000, *short]) == attention_pairs([2000]) + attention_pairs(short)
    assert attention_pairs(short) == 31 * 20**2


@pytest.mark.parametrize(
    "config",
    [
        {"attention_bias": True},
        {"norm_bias": True},
        {"hidden_activation": "relu"},
        {"layer_types": ["sliding_attention", "full_attention", "full_attention"]},
        {"rope_parameters": {"full_attention": {"rope_type": "linear", "factor": 2.0}}},
    ],
    ids=str,
)
def test_options_that_our_encoder_lacks_go_through_transformers(config, tmp_path):
    tiny.save_random(tmp_path, "modernbert", CLASSIFIER, **config)
    assert isinstance(load(tmp_path), TransformersClassifier)


def test_a_new_head_keeps_the_pretrained_prediction_head(tmp_path):
    theirs = tiny.save_random(tmp_path, "modernbert", "AutoModelForMaskedLM")
    head = load(tmp_path, keep_head=False).head
    assert torch.equal(head.dense.weight, theirs.head.dense.weight)
    assert torch.equal(head.norm.weight, theirs.head.norm.weight)


@pytest.mark.parametrize("method", ["fine-tune", "few-shot"])
@pytest.mark.slow
def test_it_trains_resumes_and_exports_without_transformers(
    method, base, train, reviews_csv, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "transformers", None)
    settings = {"model": base, "method": method, "max_steps": 60, "dev_fraction": 0.2, "patience": 99}
    assert train(out="whole", **settings)["dev"]["accuracy"] > 0.9
    train(callbacks=[tiny.stop_at(7)], **settings)
    train(resume=True, **settings)
    assert tiny.weights_of(tmp_path / "run") == tiny.weights_of(tmp_path / "whole")
    config = json.loads((tmp_path / "run/model/config.json").read_text(encoding="utf-8"))
    assert config["model_type"] == ("textprep" if method == "few-shot" else "modernbert")

    texts = ["a warm film", "the plot is dull and the cast is very tired and cold " * 3, "weak"]
    expected = tp.load_model(tmp_path / "run").probabilities(texts)
    tp.export(tmp_path / "run", tmp_path / "onnx", int8=method == "few-shot")
    found = tp.load_model(tmp_path / "onnx").probabilities(texts)
    np.testing.assert_allclose(found, expected, atol=0.05 if method == "few-shot" else 1e-5)


@pytest.mark.skipif(
    transformers.__version__.startswith("5.5."), reason="transformers 5.5 refuses a ModernBERT of one layer"
)
def test_a_student_can_be_cut_and_pruned(base, finished_run, reviews_csv, tmp_path):
    out = tmp_path / "student"
    tp.distill(finished_run, reviews_csv, out=out, model=base, layers=1, ffn_width=8, max_steps=3)
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(out / "model")
    assert [layer.mlp.Wi.out_features for layer in theirs.model.layers] == [16]
    ids = tp.encode(["a warm film"], tp.load_tokenizer(out)).to_pylist()
    expected = theirs(torch.tensor(ids)).logits.softmax(-1).detach().numpy()
    np.testing.assert_allclose(tp.load_model(out).probabilities(["a warm film"]), expected, atol=1e-5)


def test_a_saved_config_keeps_the_entries_that_other_servers_require(tmp_path):
    tiny.save_random(tmp_path / "start", "modernbert", CLASSIFIER, initializer_cutoff_factor=3.0)
    load(tmp_path / "start").save(tmp_path, {})
    saved = json.loads((tmp_path / "config.json").read_text(encoding="utf-8"))
    assert saved["norm_bias"] is saved["attention_bias"] is False
    assert saved["initializer_cutoff_factor"] == 3
