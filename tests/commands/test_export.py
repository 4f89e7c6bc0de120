import pickle
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pytest
import torch
import transformers
from onnx import helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic

import textprep as tp
from tests import tiny
from textprep.cli.main import main
from textprep.model.int8 import quantize

TEXTS = ["a lovely film", "dull", "the plot is " * 30 + "great", "so <pad> cold"]


def chances(model, texts=TEXTS, label="good"):
    return tp.predict(model, texts, device="cpu")[f"probability_{label}"].to_numpy()


def test_an_export_gives_our_answers_here_and_elsewhere(finished_run, reviews_csv, tmp_path):
    tp.export(finished_run, tmp_path)
    assert chances(tmp_path) == pytest.approx(chances(finished_run), abs=1e-5)

    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXTS, padding=True, truncation=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    [logits] = session.run(None, {name: np.array(values) for name, values in inputs.items()})
    assert torch.tensor(logits).softmax(1)[:, 1].numpy() == pytest.approx(chances(finished_run), abs=1e-5)

    exported, original = (tp.load_model(x)._predictor for x in (tmp_path, finished_run))
    ids = original.spec.preprocessor([pa.array(TEXTS)])
    assert exported.embeddings(ids) == pytest.approx(original.embeddings(ids), abs=1e-5)
    assert len(tp.select(tmp_path, TEXTS, count=2)) == 2

    no_torch = "import sys; sys.modules['torch'] = None; import textprep as tp; model = sys.argv[1]; "
    no_torch += "tp.predict(model, ['dull'], '-', device='cuda'); "
    no_torch += (
        "print(tp.evaluate(model, {'text': ['dull'], 'label': ['bad']}, include_seen=True)['accuracy'])"
    )
    done = subprocess.run([sys.executable, "-c", no_torch, tmp_path], capture_output=True, text=True)
    assert "dull,bad," in done.stdout and done.stdout.endswith("1.0\n"), done.stderr
    assert "on cpu, with ONNX Runtime" in done.stderr

    learnt = tp.evaluate(finished_run, reviews_csv)["seen_rows"]
    assert tp.evaluate(tmp_path, reviews_csv)["seen_rows"] == learnt > 0
    with pytest.raises(tp.TextprepError, match="an export itself"):
        tp.export(tmp_path, tmp_path / "again")


@pytest.fixture(scope="module")
def int8_export(finished_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports") / "int8"
    assert main(["export", str(finished_run), "--out", str(folder), "--int8"]) == 0
    return folder


def test_int8_is_close_but_not_equal(finished_run, int8_export, reviews_csv):
    assert 0 < np.abs(chances(int8_export) - chances(finished_run)).max() < 0.1
    assert tp.evaluate(int8_export, reviews_csv, include_seen=True)["accuracy"] == 1

    model = tp.load_model(int8_export)
    texts = [*TEXTS, *(text for text, _ in tiny.reviews(60))]
    alone = np.concatenate([model.probabilities([text]) for text in texts])
    assert model.probabilities(texts) == pytest.approx(alone, abs=1e-6)
    graph = onnx.load(int8_export / "model.onnx").graph
    weights = [numpy_helper.to_array(x) for x in graph.initializer if len(x.dims) == 2 and min(x.dims) > 1]
    assert {weight.dtype.name for weight in weights} == {"int8"}
    # Without VNNI, two products of a byte and a weight are added in 16 bits.
    factors = {node.input[1] for node in graph.node if node.op_type == "MatMulIntegerToFloat"}
    assert (
        2
        * 255
        * max(int(np.abs(numpy_helper.to_array(x)).max()) for x in graph.initializer if x.name in factors)
        < 2**15
    )
    assert "quantized to 8 bits" in (int8_export / "README.md").read_text(encoding="utf-8")


def test_batches_side_by_side_give_each_rows_own_answer(int8_export, monkeypatch):
    monkeypatch.setattr("textprep.inference.onnx_backend._threads", lambda: 2)
    model = tp.load_model(int8_export)
    texts = [" ".join([word] * count) for count in range(1, 15) for word in ("great", "dull")]
    alone = np.concatenate([model.probabilities([text]) for text in texts])
    assert model._predictor.backend._one_thread_session is None
    assert model.probabilities(texts) == pytest.approx(alone, abs=1e-6)
    assert model._predictor.backend._one_thread_session is not None


def test_a_loaded_export_never_reads_the_file_that_replaced_it(int8_export, tmp_path, monkeypatch):
    monkeypatch.setattr("textprep.inference.onnx_backend._threads", lambda: 2)
    folder = shutil.copytree(int8_export, tmp_path / "served")
    model = tp.load_model(folder)
    graph = onnx.load(folder / "model.onnx")
    [bias] = (x for x in graph.graph.initializer if x.name.endswith("out_proj.bias"))
    bias.CopyFrom(numpy_helper.from_array(np.float32([9, -9]), bias.name))
    onnx.save(graph, tmp_path / "new.onnx")
    (tmp_path / "new.onnx").replace(folder / "model.onnx")
    texts = ["great " * count for count in range(1, 15)]
    assert model.probabilities(texts) == pytest.approx(tp.load_model(int8_export).probabilities(texts))
    with pytest.raises(tp.TextprepError, match="has changed since it was loaded"):
        pickle.dumps(model)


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


@pytest.mark.parametrize("shape", [(64, 32), (4, 16, 32)], ids=["Gemm", "MatMul"])
def test_one_large_channel_does_not_drown_the_others_in_int8(tmp_path, shape):
    generator = np.random.default_rng(0)
    rows, weight = (generator.normal(size=size).astype(np.float32) for size in (shape, (32, 8)))
    rows[..., 5] *= 400
    weight[5] /= 400
    product = (
        helper.make_node("Gemm", ["rows", "weight"], ["out"], transB=1)
        if len(shape) == 2
        else helper.make_node("MatMul", ["rows", "weight"], ["out"])
    )
    stored = numpy_helper.from_array(weight.T if len(shape) == 2 else weight, "weight")
    inputs, outputs = (
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None)] for n in ("rows", "out")
    )
    graph = helper.make_graph([product], "product", inputs, outputs, [stored])
    for name in ("ours", "plain"):
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
        onnx.save(model, tmp_path / name)
    quantize(tmp_path / "ours", {"rows": rows})
    quantize_dynamic(tmp_path / "plain", tmp_path / "plain", per_channel=True, reduce_range=True)

    def error(name):
        [out] = onnxruntime.InferenceSession(tmp_path / name).run(None, {"rows": rows})
        return np.abs(out - rows @ weight).mean()

    assert error("ours") < error("plain") / 5
