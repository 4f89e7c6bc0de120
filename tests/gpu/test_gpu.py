"""Random weights of roberta-base's size, and no download. Run with `pytest tests/gpu`."""

import pytest
import torch

import textprep as tp
from tests import tiny
from textprep.model.loading import load_classifier
from textprep.training.checkpoints import steps_in

pytestmark = pytest.mark.gpu

BASE = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}


@pytest.fixture(scope="module")
def base_model(tmp_path_factory):
    return tiny.save_roberta(tmp_path_factory.mktemp("base"), vocab_size=50265, **BASE)


@pytest.fixture
def train(base_model, tmp_path):
    path = tiny.write_csv(tmp_path / "d.csv", tiny.reviews(1000))

    def run(out="run", **settings):
        defaults = {
            "model": base_model,
            "batch_size": 32,
            "max_length": 32,
            "max_steps": 150,
            "eval_steps": 150,
        }
        return tp.train(path, out=tmp_path / out, quiet=True, **defaults | settings)

    return run


def losses(run):
    return [entry["loss"] for entry in tiny.log_of(run, "log")]


def test_logits_and_gradients_match_the_cpus(base_model):
    ids, mask = tp.pad([list(range(3, 3 + length)) for length in (30, 3, 28, 4, 200)], 1)
    results = []
    for device in ("cpu", "cuda"):
        model = load_classifier(base_model, 2, keep_head=True).to(device).eval()
        logits = model(**{name: tensor.to(device) for name, tensor in model.pack(ids, mask).items()})
        logits.sum().backward()
        results.append([logits.detach().cpu(), model.layers[0].qkv.weight.grad.cpu()])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("precision", ["auto", "fp16", "fp32"])
def test_the_gpu_is_chosen_and_learns(train, tmp_path, precision):
    devices = set()
    metrics = train(
        precision=precision, callbacks=[lambda e: devices.add(e.model.output_layer.weight.device.type)]
    )
    assert "cuda" in devices
    assert metrics["dev"]["accuracy"] > 0.9
    assert tp.evaluate(tmp_path / "run", tmp_path / "d.csv", device="cpu")["accuracy"] > 0.9


def test_steps_never_wait_for_the_gpu(train):
    def forbid_waiting(event):
        if event.kind == "step":
            torch.cuda.set_sync_debug_mode("error" if 3 <= event.step < 19 else "default")

    try:
        assert train(max_steps=20, log_steps=20, accumulation_steps=2, callbacks=[forbid_waiting])
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_compiled_training_follows_eager_training(train, tmp_path):
    for out in ("eager", "compiled"):
        train(out, compile=out == "compiled", dropout=0, max_steps=30, learning_rate=1e-5)
    assert losses(tmp_path / "compiled") == pytest.approx(losses(tmp_path / "eager"), abs=0.03)


def test_resuming_follows_an_unbroken_run(train, tmp_path):
    settings = {"max_steps": 20, "precision": "fp16", "learning_rate": 1e-5}
    train("whole", **settings)
    train(callbacks=[tiny.stop_at(8)], **settings)
    train(resume=True, **settings)
    assert losses(tmp_path / "run") == pytest.approx(losses(tmp_path / "whole"), abs=0.02)


def test_running_out_of_memory_keeps_the_checkpoint(train, tmp_path):
    def exhaust(event):
        if event.kind == "step" and event.step == 3:
            torch.empty(2**42, dtype=torch.uint8, device="cuda")

    with pytest.raises(tp.TextprepError, match="Out of memory on cuda"):
        train(save_steps=2, callbacks=[exhaust])
    assert steps_in(tmp_path / "run" / "checkpoints") == [2]
