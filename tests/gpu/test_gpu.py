"""Random weights, and no download. Run `pytest tests/gpu`; with `--device cpu` the same runs on a CPU."""

import random
import shutil
from functools import partial

import numpy as np
import pytest
import torch

import textprep as tp
from tests import tiny

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("device")]


def easy_rows(count, seed=0):
    """Every word tells the label, so a few steps learn it whatever the device's dropout draws."""
    generator, words = random.Random(seed), {"good": tiny.GOOD, "bad": tiny.BAD}
    labels = [["good", "bad"][row % 2] for row in range(count)]
    return [(" ".join(generator.choices(words[label], k=generator.randint(3, 9))), label) for label in labels]


TEXTS = [text for text, _ in easy_rows(40, seed=1)]
BOTH_ENCODERS = pytest.mark.parametrize("encoder", ["roberta", "electra"])


@pytest.fixture(scope="module")
def models(tmp_path_factory, device):
    """Our own encoder, and one that transformers runs. Heads of 64 get the kernels that real models get."""
    import transformers

    width = 128 if device == "cuda" else 32
    sizes = {"hidden_size": width, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}
    roberta, electra = (
        tiny.save_roberta(tmp_path_factory.mktemp("roberta"), **sizes),
        tmp_path_factory.mktemp("b"),
    )
    vocab_size = len(tp.load_tokenizer(roberta).vocab)
    torch.manual_seed(0)
    config = transformers.ElectraConfig(vocab_size=vocab_size, pad_token_id=1, **sizes)
    transformers.ElectraModel(config).save_pretrained(electra)
    shutil.copy(roberta / "tokenizer.json", electra)
    return {"roberta": roberta, "electra": electra}


@pytest.fixture
def train(models, device, tmp_path):
    def run(out="run", rows=None, encoder="roberta", **settings):
        defaults = {
            "model": models[encoder],
            "device": device,
            "batch_size": 32,
            "max_length": 16,
            "learning_rate": 1e-3 if device == "cuda" else 5e-3,
            "max_steps": 40,
            "eval_steps": 1000,
        }
        path = tiny.write_csv(tmp_path / "d.csv", rows or easy_rows(640))
        return tp.train(path, out=tmp_path / out, quiet=True, **defaults | settings)

    return run


def losses(run):
    return [entry["loss"] for entry in tiny.log_of(run, "log")]


def steps_at(kind, steps):
    return lambda event: event.kind == kind and steps.append(event.step)


@BOTH_ENCODERS
def test_the_loss_and_gradients_match_the_cpus(train, device, tmp_path, encoder):
    rows = [
        (" ".join([text] * (1 + 20 * (row % 7 == 0))), label)
        for row, (text, label) in enumerate(tiny.reviews(40))
    ]

    def first_step(out, device):
        gradients = {}

        def watch(event):
            for name, weight in event.model.named_parameters() if event.kind == "start" else []:
                weight.register_hook(
                    lambda grad, name=name: gradients.update({name: grad.to_dense().cpu().clone()})
                )

        exact = {"precision": "fp32", "tf32": False, "dropout": 0}
        train(out, rows, encoder, device=device, max_steps=1, max_length=200, callbacks=[watch], **exact)
        return gradients | {"loss": torch.tensor(losses(tmp_path / out))}

    found, expected = first_step("found", device), first_step("expected", "cpu")
    assert sum(bool(gradient.abs().max() > 1e-5) for gradient in expected.values()) > 10
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("encoder", "precision"),
    [("roberta", "auto"), ("roberta", "fp16"), ("roberta", "fp32"), ("electra", "auto")],
)
def test_the_device_is_chosen_and_learns(train, device, tmp_path, encoder, precision):
    import transformers

    devices = set()
    metrics = train(
        encoder=encoder,
        device="auto",
        precision=precision,
        callbacks=[lambda e: e.kind == "step" and devices.add(e.model.output_layer.weight.device.type)],
    )
    assert devices == {device}
    assert metrics["dev"]["accuracy"] > 0.9
    found = tp.predict(tmp_path / "run", TEXTS, precision=precision)["probability_good"].to_pylist()
    reference = transformers.pipeline("text-classification", str(tmp_path / "run/model"), device="cpu")
    expected = [{s["label"]: s["score"] for s in row}["good"] for row in reference(TEXTS, top_k=None)]
    assert found == pytest.approx(expected, abs=0.05)


@BOTH_ENCODERS
@pytest.mark.parametrize(
    ("low", "high", "precision"), [(2000, 2012, "bf16"), (90_000, 110_000, "fp16")], ids=["years", "prices"]
)
def test_regression_in_half_precision_is_as_in_fp32(train, device, tmp_path, encoder, precision, low, high):
    generator, span = random.Random(0), high - low
    rows = [
        (text, (high if label == "good" else low) + generator.uniform(-0.05, 0.05) * span)
        for text, label in easy_rows(640)
    ]
    train(rows=rows, encoder=encoder, task="regression", precision=precision)
    predict = partial(tp.predict, tmp_path / "run", TEXTS)
    expected = predict(device="cpu")["prediction"].to_numpy()
    assert np.ptp(expected) > 0.25 * span
    for half in ("bf16", "fp16"):
        found = predict(device=device, precision=half)["prediction"].to_numpy()
        assert found == pytest.approx(expected, abs=0.03 * span)


def test_steps_never_wait_for_the_gpu(train, device):
    if device != "cuda":
        pytest.skip("a CPU has no queue to wait for")

    def forbid_waiting(event):
        if event.kind == "step":
            torch.cuda.set_sync_debug_mode("error" if 3 <= event.step < 19 else "default")

    try:
        metrics = train(max_steps=20, log_steps=20, accumulation_steps=2, callbacks=[forbid_waiting])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert metrics["train"]["steps"] == 20


def test_resuming_follows_an_unbroken_run(train, tmp_path):
    settings, starts = {"max_steps": 20, "precision": "fp16", "learning_rate": 1e-4}, []
    train("whole", **settings)
    train(callbacks=[tiny.stop_at(8)], **settings)
    train(resume=True, callbacks=[steps_at("start", starts)], **settings)
    assert starts == [8]
    assert losses(tmp_path / "run") == pytest.approx(losses(tmp_path / "whole"), abs=0.002)


def test_running_out_of_memory_keeps_the_checkpoint(train, device):
    def exhaust(event):
        if event.kind == "step" and event.step == 3:
            torch.empty(2**50, dtype=torch.uint8, device=device)

    settings, starts = {"max_steps": 5, "save_steps": 2}, []
    with pytest.raises(tp.TextprepError, match=f"Out of memory on {device}"):
        train(callbacks=[exhaust], **settings)
    train(resume=True, batch_size=16, accumulation_steps=2, callbacks=[steps_at("start", starts)], **settings)
    assert starts == [2]


# Last, since it takes longer than all the others, and a time limit should cost no more than this one.
def test_compiled_training_follows_eager_training(train, tmp_path):
    metrics = [train(out, compile=out == "compiled", dropout=0) for out in ("eager", "compiled")]
    assert min(run["dev"]["accuracy"] for run in metrics) > 0.9
    assert losses(tmp_path / "compiled") == pytest.approx(losses(tmp_path / "eager"), abs=0.05)
