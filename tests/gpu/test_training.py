"""Training on the device: its numbers, its precisions, its waits and its failures."""

import random
import threading
import time
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import textprep as tp
from tests import emulator, tiny
from tests.gpu.rows import TEXTS, easy_rows
from textprep import pipes

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("device")]

# textprep's own encoder, and one that transformers runs.
BOTH_ENCODERS = pytest.mark.parametrize("encoder", ["roberta", "electra"])


def losses(run):
    return [entry["loss"] for entry in tiny.log_of(run, "log")]


def steps_at(kind, steps):
    return lambda event: event.kind == kind and steps.append(event.step)


def skip_without_a_gpu(device):
    if device != "cuda":
        pytest.skip("this concerns only a GPU")


def short_and_long_rows():
    """Rows in two groups of lengths, which a GPU cannot keep in one kind of bin."""
    reviews = enumerate(tiny.reviews(40))
    return [(" ".join([text] * (1 + 20 * (row % 7 == 0))), label) for row, (text, label) in reviews]


@pytest.fixture
def first_step(train, tmp_path):
    """Return a function that trains for one step, and gives its loss and the weights' gradients."""

    def run(out, rows, encoder, **settings):
        gradients = {}

        def keep(name, gradient):
            gradients[name] = gradient.to_dense().cpu().clone()

        def watch(event):
            for name, weight in event.model.named_parameters() if event.kind == "start" else []:
                if weight.requires_grad:
                    weight.register_hook(partial(keep, name))

        exact = {"precision": "fp32", "tf32": False, "dropout": 0}
        train(out, rows, encoder, max_steps=1, max_length=200, callbacks=[watch], **exact | settings)
        return gradients | {"loss": torch.tensor(losses(tmp_path / out))}

    return run


@pytest.mark.parametrize("rows", [tiny.reviews(40), short_and_long_rows()], ids=["short", "mixed"])
@pytest.mark.parametrize("encoder", ["roberta", "modernbert", "electra"])
def test_the_loss_and_gradients_match_the_cpus(first_step, encoder, rows):
    found = first_step("found", rows, encoder)
    expected = first_step("expected", rows, encoder, device="cpu")
    assert sum(bool(gradient.abs().max() > 1e-5) for gradient in expected.values()) > 10
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 0.05), ("fp16", 0.01)])
@pytest.mark.parametrize(
    ("encoder", "rows", "settings"),
    [
        pytest.param("roberta", tiny.reviews(40), {}, id="short"),
        pytest.param("roberta", short_and_long_rows(), {}, id="mixed"),
        pytest.param("roberta", tiny.reviews(40), {"freeze_layers": 1}, id="frozen"),
        pytest.param("modernbert", tiny.reviews(40), {}, id="modernbert"),
    ],
)
def test_gradients_in_half_precision_are_near_those_in_fp32(
    first_step, device, encoder, rows, settings, precision, tolerance
):
    skip_without_a_gpu(device)
    # With as many rows of each class, a random model's gradients would nearly cancel.
    rows = [(text, "good" if number % 8 else "bad") for number, (text, _) in enumerate(rows)]
    scale = 1024 if precision == "fp16" else 1
    found = first_step("found", rows, encoder, precision=precision, loss_scale=1024, **settings)
    expected = first_step("expected", rows, encoder, device="cpu", **settings)
    assert found.pop("loss") == pytest.approx(expected.pop("loss"), abs=0.01)
    assert found.keys() == expected.keys()
    for name, gradient in expected.items():
        assert found[name].dtype == torch.float32
        assert (found[name] / scale - gradient).norm() < tolerance * gradient.norm(), name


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


@pytest.mark.parametrize("encoder", ["mpnet", "deberta-v2", "electra"])
def test_transformers_encoders_fetch_no_kernels(train, monkeypatch, encoder):
    """transformers would ask the hub at each switch between training and scoring, and fail offline."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    uses_kernels = set()

    def watch(event):
        uses_kernels.add(getattr(event.model.model, "use_kernels", False))

    assert train(encoder=encoder, max_steps=4, eval_steps=2, callbacks=[watch])["train"]["steps"] == 4
    assert uses_kernels == {False}


@pytest.mark.parametrize("eval_steps", [None, 6], ids=["each epoch", "within an epoch"])
@pytest.mark.parametrize("shared", ["source", "map", "graph"])
def test_train_and_dev_graphs_may_share_stages(model_of, device, tmp_path, shared, eval_steps):
    tokenizer = tp.load_tokenizer(model_of("roberta"))
    texts, labels = zip(*easy_rows(128), strict=True)
    rows = {"text": list(texts), "label": [int(label == "good") for label in labels]}
    in_use = threading.Lock()

    def preprocess(frame):
        assert in_use.acquire(blocking=False), "two threads are in the user's function"
        time.sleep(0.002)
        in_use.release()
        return tp.assign(frame, input_ids=tp.encode(frame["text"], tokenizer))

    def source():
        return pipes.FrameSource(rows, frame_rows=8)

    def batches(frames):
        return frames.batch_frames(8, window=16).to_tensors(tokenizer.pad_id)

    def fit(out, graphs):
        recipe = {"num_epochs": 2, "eval_steps": eval_steps, "dropout": 0, "device": device, "quiet": True}
        tp.fit(*graphs, labels=["bad", "good"], model=model_of("roberta"), out=tmp_path / out, **recipe)
        return [entry["loss"] for entry in tiny.log_of(tmp_path / out, "evaluation")]

    one_source = source()
    one_map = source().map(preprocess)
    graphs = {
        "source": [batches(one_source.map(preprocess)), batches(one_source.map(preprocess))],
        "map": [batches(one_map), batches(one_map)],
        "graph": [batches(one_map)] * 2,
    }
    expected = fit("apart", [batches(source().map(preprocess)) for _ in range(2)])
    assert len(expected) == (6 if eval_steps else 2)
    assert fit("shared", graphs[shared]) == pytest.approx(expected, abs=0.002)


@BOTH_ENCODERS
def test_attention_takes_the_mask_as_it_is(train, device, encoder):
    """torch pads and copies a mask whose rows are no multiple of 8 wide, in every layer."""
    skip_without_a_gpu(device)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        recipe = {
            "batch_size": 4,
            "max_steps": 8,
            "max_length": 199,
            "dev_fraction": 0.1 if encoder == "roberta" else 0,
        }
        train(rows=short_and_long_rows(), encoder=encoder, **recipe)
    operators = {event.key for event in profile.key_averages()}
    assert "aten::_scaled_dot_product_efficient_attention" in operators
    assert "aten::constant_pad_nd" not in operators


@pytest.mark.parametrize("change", ["wrap", "checkpoint"])
def test_a_callback_may_change_a_layer(train, change):
    class Wrapper(torch.nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.run = [layer]  # In a list, so that the weights keep their names.
            self._modules |= layer._modules

        def forward(self, *inputs):
            return self.run[0](*inputs)

    def alter(event):
        layers = event.model.encoder.layers
        if event.kind == "model" and change == "wrap":
            layers[0] = Wrapper(layers[0])
        elif event.kind == "model":
            layers[0].forward = partial(checkpoint, layers[0].forward, use_reentrant=False)

    assert train(callbacks=[alter])["dev"]["accuracy"] > 0.9


def test_an_overflow_in_fp16_gets_advice_that_suits_the_card(train, device):
    skip_without_a_gpu(device)

    def overflow(event):
        if event.kind == "start":
            event.model.encoder.layers[0].expand.weight.data *= 1e7

    wider = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    with pytest.raises(tp.TextprepError, match=rf"use --precision {wider}\.$"):
        train(precision="fp16", max_steps=2, callbacks=[overflow])
    assert train("wider", precision=wider, max_steps=2, callbacks=[overflow])["train"]["steps"] == 2


@pytest.mark.parametrize("method", ["fine-tune", "few-shot"])
def test_steps_never_wait_for_the_gpu(train, device, method):
    skip_without_a_gpu(device)

    def forbid_waiting(event):
        if event.kind == "step":
            torch.cuda.set_sync_debug_mode("error" if 3 <= event.step < 19 else "default")

    try:
        recipe = {"method": method, "dev_fraction": 0.1, "accumulation_steps": 2}
        metrics = train(max_steps=20, log_steps=20, callbacks=[forbid_waiting], **recipe)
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
def test_compiled_training_follows_eager_training(train, tmp_path, monkeypatch):
    if emulator.is_running():  # It has no Triton, so the traced graphs run operator by operator.
        real_compile = torch.compile
        monkeypatch.setattr(
            torch, "compile", lambda f, **_: real_compile(f, dynamic=False, backend="aot_eager")
        )
    metrics = [train(out, compile=out == "compiled", dropout=0) for out in ("eager", "compiled")]
    assert min(run["dev"]["accuracy"] for run in metrics) > 0.9
    assert losses(tmp_path / "compiled") == pytest.approx(losses(tmp_path / "eager"), abs=0.05)
