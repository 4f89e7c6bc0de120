import numpy as np
import onnxruntime
import pytest
import torch
import transformers

import textprep as tp
from textprep.app.cli import main

TEXTS = ["a lovely film", "dull", "the plot is " * 30 + "great", "so <pad> cold"]


def chances(model, texts=TEXTS, label="good"):
    return tp.predict(model, texts, device="cpu")[f"probability_{label}"].to_numpy()


def test_an_export_gives_our_answers_here_and_elsewhere(finished_run, tmp_path):
    tp.export(finished_run, tmp_path)
    assert chances(tmp_path) == pytest.approx(chances(finished_run), abs=1e-5)

    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXTS, padding=True, truncation=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    [logits] = session.run(None, {name: np.array(values) for name, values in inputs.items()})
    assert torch.tensor(logits).softmax(1)[:, 1].numpy() == pytest.approx(chances(finished_run), abs=1e-5)

    with pytest.raises(tp.TextprepError, match="exists already"):
        tp.export(finished_run, tmp_path)
    with pytest.raises(tp.TextprepError, match="an export itself"):
        tp.export(tmp_path, tmp_path / "again")


def test_int8_is_close_but_not_equal(finished_run, reviews_csv, tmp_path):
    assert main(["export", str(finished_run), "--out", str(tmp_path / "int8"), "--int8"]) == 0
    assert 0 < np.abs(chances(tmp_path / "int8") - chances(finished_run)).max() < 0.1
    assert tp.evaluate(tmp_path / "int8", reviews_csv)["accuracy"] == 1


def test_another_tools_bert_on_pairs(tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    torch.manual_seed(0)
    config = transformers.BertConfig(initializer_range=0.5, **sizes)
    transformers.BertForSequenceClassification(config).save_pretrained(tmp_path / "bert")
    tp.load_tokenizer("google-bert/bert-base-uncased").save(tmp_path / "bert")
    tp.export(tmp_path / "bert", tmp_path / "onnx")
    pairs = [(text, "and a second text") for text in TEXTS]
    exported, original = (chances(tmp_path / name, pairs, "LABEL_1") for name in ("onnx", "bert"))
    assert exported == pytest.approx(original, abs=1e-5)
