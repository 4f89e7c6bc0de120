import math
from types import SimpleNamespace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch._dynamo.testing import CompileCounter

import textprep as tp
from tests import tiny
from tests.tiny import steps_in


@pytest.mark.parametrize(("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_mixed_precision_learns(train, precision, dtype):
    seen = set()

    def watch(event):
        if event.kind == "model":
            for name, layer in event.model.named_modules():
                if isinstance(layer, torch.nn.Linear):
                    part = "head" if name.startswith("head") else "encoder"
                    layer.register_forward_hook(
                        lambda layer, _, output, part=part: seen.add((part, layer.training, output.dtype))
                    )

    assert train(precision=precision, patience=99, callbacks=[watch])["dev"]["accuracy"] == 1
    in_fp32 = {("head", True, torch.float32), ("head", False, torch.float32)}
    assert seen == in_fp32 | {("encoder", True, dtype), ("encoder", False, torch.float32)}


def test_an_overflow_skips_the_step_and_shrinks_the_scale(train, tmp_path):
    heads = []
    scaling = {
        "loss_scale": 2.0**30,
        "loss_scale_backoff": 2.0**-20,
        "loss_scale_interval": 2,
        "loss_scale_growth": 4,
    }

    def watch(event):
        if event.kind in ("start", "step"):
            heads.append(event.model.output_layer.weight.detach().clone())

    train(precision="fp16", max_steps=3, log_steps=1, callbacks=[watch], **scaling)
    assert [entry["loss_scale"] for entry in tiny.log_of(tmp_path / "run", "log")] == [2**10, 2**10, 2**12]
    assert torch.equal(heads[0], heads[1])
    assert not torch.equal(heads[1], heads[2])


def test_divergence_stops_the_run_and_spares_the_checkpoints(train, tmp_path):
    def ruin(event):
        if event.kind == "step" and event.step == 6:
            event.model.output_layer.weight.data[0, 0] = math.nan

    with pytest.raises(tp.TextprepError, match=r"not finite at step 6.*--learning-rate"):
        train(save_steps=3, callbacks=[ruin])
    assert steps_in(tmp_path / "run" / "checkpoints") == [3]
    with pytest.raises(tp.TextprepError, match="not finite"):
        train(out="steep", learning_rate=1e30)


def test_running_out_of_memory_gives_advice(train, tmp_path):
    def exhaust(event):
        if event.kind == "step" and event.step == 4:
            torch.empty(2**60, dtype=torch.uint8)

    with pytest.raises(tp.TextprepError, match=r"Out of memory.*--batch-size"):
        train(save_steps=3, callbacks=[exhaust])
    assert steps_in(tmp_path / "run" / "checkpoints") == [3]


@pytest.mark.parametrize("batching", [{"batch_size": 16}, {"max_tokens": 200}])
@pytest.mark.slow
def test_an_epoch_compiles_a_few_times(train, tmp_path, monkeypatch, batching):
    torch._dynamo.reset()
    counter, real_compile = CompileCounter(), torch.compile
    monkeypatch.setattr(
        torch,
        "compile",
        lambda f, dynamic, mode: real_compile(f, backend=counter, dynamic=dynamic, fullgraph=True),
    )
    settings = {
        "train": tiny.write_csv(tmp_path / "d.csv", tiny.reviews(700)),
        "num_epochs": 1,
        "dropout": 0,
        **batching,
    }
    compiled = train(compile=True, max_length=16, learning_rate=1e-3, **settings)
    assert compiled["train"]["steps"] > 25
    assert 1 <= counter.frame_count <= 5
    eager = train(out="eager", max_length=16, learning_rate=1e-3, **settings)
    assert compiled["dev"]["loss"] == pytest.approx(eager["dev"]["loss"], abs=1e-4)


def test_logs_and_evaluations_come_when_asked(train, tmp_path):
    train(max_steps=10, log_steps=4, eval_steps=3, eval_batch_size=5, tensorboard=True)
    logs = tiny.log_of(tmp_path / "run", "log")
    assert [entry["step"] for entry in logs] == [4, 8, 10]
    assert [entry["step"] for entry in tiny.log_of(tmp_path / "run", "evaluation")] == [3, 6, 9, 10]
    board = EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload()
    assert [point.value for point in board.Scalars("train/loss")] == pytest.approx([e["loss"] for e in logs])


def test_the_callers_random_state_is_left_alone(train):
    before = torch.get_rng_state()
    train(max_steps=2)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "cuda:99"}, "Cannot use cuda:99"),
        ({"metric": "spearman"}, "does not suit classification"),
    ],
)
def test_mistakes_are_named(train, settings, message):
    with pytest.raises(tp.TextprepError, match=message):
        train(**settings)


def test_a_compiler_that_fails_gives_advice(train, monkeypatch):
    def no_compiler(*_):
        raise RuntimeError("No working C++ compiler found")

    real_compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **_: real_compile(function, backend=no_compiler))
    with pytest.raises(tp.TextprepError, match=r"No working C\+\+.*leave out --compile"):
        train(compile=True, max_length=16)


@pytest.mark.parametrize("name", ["TritonMissing", "GPUTooOldForTriton"])
def test_a_lack_of_triton_gives_advice(train, monkeypatch, name):
    from torch._inductor import exc

    def compiled(*_):
        card = [SimpleNamespace(name="K80", major=3, minor=7)] * (name != "TritonMissing")
        raise getattr(exc, name)(*card, None)

    monkeypatch.setattr(torch, "compile", lambda *_, **__: compiled)
    with pytest.raises(tp.TextprepError, match=r"(?is)triton.*leave out --compile"):
        train(compile=True, max_length=16)


@pytest.mark.parametrize("encoder", ["ours", "electra"])
@pytest.mark.parametrize(("precision", "low", "high"), [("bf16", 2001, 2011), ("fp16", 90_000, 110_000)])
def test_large_scores_survive_half_precision(train, tiny_model, tmp_path, encoder, precision, low, high):
    rows = [(text, high if label == "good" else low) for text, label in tiny.reviews(60)]
    model = tiny_model if encoder == "ours" else tiny.save_other_encoder(tmp_path / "electra", "electra")
    path = tiny.write_csv(tmp_path / "d.csv", rows)
    # By Spearman, an untrained epoch can win: it need only put six dev rows in order.
    recipe = {"task": "regression", "metric": "rmse", "max_steps": 60}
    metrics = train(path, test=path, model=model, precision=precision, include_seen=True, **recipe)
    half, full = (tp.predict(tmp_path / "run", path, precision=p)["prediction"] for p in (precision, "fp32"))
    assert half.to_numpy() == pytest.approx(full.to_numpy(), abs=(high - low) / 20)
    assert metrics["test"]["rmse"] < (high - low) / 3


def test_a_failed_write_to_the_log_gives_advice(train, tmp_path):
    def block_the_log(event):
        if event.kind == "start":
            (tmp_path / "run" / "log.jsonl").unlink()
            (tmp_path / "run" / "log.jsonl").mkdir()

    with pytest.raises(tp.TextprepError, match=r"Cannot write .*log\.jsonl.*--resume"):
        train(callbacks=[block_the_log])
