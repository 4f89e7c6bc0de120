"""bf16 on a CPU: when it is chosen, and that its faster route computes what autocast does."""

import json

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import textprep as tp
from tests import tiny
from tests.training.test_stepper import FIVE_ROWS, LOSSES
from textprep.base.hub import ModelFiles
from textprep.config.settings import FitSettings
from textprep.model import cpu_kernels
from textprep.model.devices import Hardware
from textprep.model.loading import load_classifier
from textprep.training.ranks import Ranks
from textprep.training.stepper import Stepper

AUTOCAST = {"device_type": "cpu", "dtype": torch.bfloat16}


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    return tiny.save_roberta(tmp_path_factory.mktemp("wide"), hidden_size=384, num_hidden_layers=1)


@pytest.fixture
def processor(monkeypatch):
    """Call it with the bf16 flags that the processor is to have."""
    real = dict(torch.cpu.get_capabilities()) | {"avx512_bf16": False, "amx_bf16": False}

    def pretend(*flags):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: real | dict.fromkeys(flags, True))

    return pretend


def precision_of(train, **settings):
    """Train, and return the type of the training steps' products. The logits are always in fp32."""
    seen = set()

    def note(layer, _, product):
        if layer.training:
            seen.add(product.dtype)

    def watch(event):
        if event.kind == "model":
            event.model.encoder.layers[0].expand.register_forward_hook(note)

    train(**{"max_steps": 4, "learning_rate": 1e-4, "callbacks": [watch]} | settings)
    [dtype] = seen
    return dtype


@pytest.mark.parametrize(
    ("flags", "is_wide", "expected"),
    [
        (["avx512_bf16"], True, torch.bfloat16),
        (["amx_bf16"], True, torch.bfloat16),
        ([], True, torch.float32),
        (["avx512_bf16"], False, torch.float32),
    ],
)
def test_auto_needs_the_instructions_and_a_wide_model(
    train, processor, wide_model, tiny_model, flags, is_wide, expected
):
    processor(*flags)
    assert precision_of(train, model=wide_model if is_wide else tiny_model) == expected


def test_a_run_in_bf16_reports_the_scores_of_evaluate(train, processor, wide_model, reviews_csv, tmp_path):
    processor("avx512_bf16")
    scored = {"dev": reviews_csv, "test": reviews_csv, "include_seen": True}
    assert precision_of(train, model=wide_model, **scored) == torch.bfloat16
    assert "cpu in fp32" in repr(tp.load_model(tmp_path / "run"))
    metrics = json.loads((tmp_path / "run/metrics.json").read_text(encoding="utf-8"))
    scores = tp.evaluate(tmp_path / "run", reviews_csv, include_seen=True)
    for split in ("dev", "test"):
        assert metrics[split]["accuracy"] == scores["accuracy"]
        assert metrics[split]["loss"] == pytest.approx(scores["loss"], abs=1e-6)


@pytest.mark.parametrize(("before", "after"), [([], ["avx512_bf16"]), (["avx512_bf16"], [])])
def test_a_resumed_run_keeps_its_precision(train, processor, wide_model, tmp_path, caplog, before, after):
    processor(*before)
    began_in = precision_of(train, model=wide_model, out="whole")
    train(model=wide_model, max_steps=4, learning_rate=1e-4, callbacks=[tiny.stop_at(2)])
    processor(*after)
    assert precision_of(train, model=wide_model, resume=True) == began_in
    assert tiny.weights_of(tmp_path / "run") == tiny.weights_of(tmp_path / "whole")
    assert ("add --precision fp32" in caplog.text) == bool(before)


def test_a_resumed_run_may_be_given_another_precision(train, processor, wide_model, caplog):
    processor("avx512_bf16")
    train(model=wide_model, max_steps=4, learning_rate=1e-4, callbacks=[tiny.stop_at(2)])
    assert precision_of(train, model=wide_model, resume=True, precision="fp32") == torch.float32
    assert "began in bf16 precision, and continues in fp32" in caplog.text


@pytest.mark.parametrize("has_bias", [True, False])
def test_a_linear_layer_gives_autocasts_values_and_gradients(has_bias):
    torch.manual_seed(0)
    layer = cpu_kernels.Linear(24, 12, has_bias)
    rows = torch.randn(7, 24, requires_grad=True)
    for _ in range(2):  # The second pass must see the changed weight.
        with torch.autocast(**AUTOCAST):
            ours = torch.cat([layer(rows), layer.part(rows, 0, 4), layer.part(rows, 4, 12)], 1)
            theirs = F.linear(rows, layer.weight, layer.bias).repeat(1, 2)
        assert torch.equal(ours, theirs)
        gradients = [torch.autograd.grad(x.sin().sum(), [rows, *layer.parameters()]) for x in (ours, theirs)]
        torch.testing.assert_close(*gradients, atol=0.03, rtol=0.02)
        layer.weight.data *= -2


def test_attention_gives_torchs_values_and_keeps_the_mean_under_dropout():
    torch.manual_seed(0)
    inputs = [torch.randn(1, 2, 9, 8).bfloat16().requires_grad_() for _ in range(3)]
    bias = torch.zeros(1, 1, 9, 9).masked_fill(torch.rand(9, 9) - torch.eye(9) > 0.7, -torch.inf)
    expected = F.scaled_dot_product_attention(*(tensor.float() for tensor in inputs), bias)
    with torch.autocast(**AUTOCAST):
        found = cpu_kernels.attention(*inputs, bias.bfloat16(), 0.0)
        copies = [tensor.expand(2000, -1, -1, -1) for tensor in inputs]
        dropped = cpu_kernels.attention(*copies, bias.bfloat16(), 0.3).float()
    torch.testing.assert_close(found.float(), expected, atol=0.03, rtol=0)
    gradients = [torch.autograd.grad(output.sin().sum(), inputs) for output in (found, expected)]
    torch.testing.assert_close(*gradients, atol=0.06, rtol=0)
    assert dropped.std(0).mean() > 0.1
    torch.testing.assert_close(dropped.mean(0, keepdim=True), expected, atol=0.06, rtol=0)


@pytest.mark.parametrize("clip_norm", [0, 0.01])
@pytest.mark.parametrize("accumulation_steps", [1, 2])
def test_steps_match_torchs_adamw_on_the_same_gradients(tiny_model, clip_norm, accumulation_steps):
    ours, theirs = (
        load_classifier(ModelFiles.resolve(tiny_model), 2, keep_head=True, dropout=0.0) for _ in "ab"
    )
    # With a large epsilon, the size of a gradient shows in the update.
    recipe = {"clip_norm": clip_norm, "accumulation_steps": accumulation_steps, "adam_epsilon": 0.01}
    stepper = Stepper(
        ours, LOSSES, FitSettings(out="-", **recipe), Hardware(torch.device("cpu"), "bf16"), Ranks()
    )
    groups = [
        {"params": [weight], "weight_decay": 0.01 * (weight.ndim > 1)} for weight in theirs.parameters()
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.98), eps=0.01)
    start = [weight.detach().clone() for weight in theirs.parameters()]
    for _ in range(3):
        parts = stepper.split(FIVE_ROWS)
        stepper.step(parts, step_rows=5, rate=1e-3, seed=0)
        for part in parts:
            with torch.autocast(**AUTOCAST):
                logits = theirs(part.inputs)
            (LOSSES(logits.float(), part.targets).sum() / 5).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), clip_norm or np.inf)
        optimizer.step()
        optimizer.zero_grad()
    for found, expected, first in zip(ours.parameters(), theirs.parameters(), start, strict=True):
        assert (found - expected).norm() <= 0.02 * (expected - first).norm() + 1e-7
    assert {tensor.dtype for tensor in stepper.optimizer.state().values()} == {torch.float32}

    ours(ours.pack(FIVE_ROWS.ids)).sum().backward()  # As a callback might, between steps.
    assert {weight.grad.dtype for weight in ours.parameters()} == {torch.float32}
