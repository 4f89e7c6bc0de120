"""Run tests/gpu on the emulator, and the cases that need particular GPUs or several of them."""

import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import textprep as tp
from tests import tiny, torchrun
from tests.emulator import ROOT


def run_python(environment, *arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("card", ["H100", pytest.param("T4", marks=pytest.mark.slow)])
def test_the_gpu_tests_pass(emulating, card, tmp_path):
    options = ["--device=cuda", "--quiet", "--tb=short", "-pno:cacheprovider", f"--basetemp={tmp_path}"]
    done = run_python(emulating(card, card), "-m", "pytest", "tests/gpu", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout.splitlines()[-1]


@pytest.mark.slow
def test_a_step_has_under_half_of_trainers_launches_and_waits_only_to_log(emulating):
    done = run_python(emulating("H100"), "-m", "benchmarks.launches", "--cases=32-short")
    assert done.returncode == 0, done.stderr
    trainer, ours = (line.replace(",", "").split(" | ")[2:] for line in done.stdout.splitlines()[-2:])
    assert 0 < int(ours[0]) < int(trainer[0]) / 2
    assert ours[2:] == ["0", "1 |"]


@pytest.fixture
def train_command(tiny_model, reviews_csv, tmp_path):
    flags = ["--train", reviews_csv, "--model", tiny_model, "--max-steps", 4, "--out", tmp_path / "run"]
    return ["-m", "textprep", "train", *map(str, flags)]


@pytest.mark.parametrize(
    ("cards", "device", "status", "phrases"),
    [
        (["V100"], "auto", 0, ["no kernels for the emulated V100", "on cpu in fp32"]),
        (["V100"], "cuda", 2, ["no kernels for the emulated V100", "--device cpu"]),
        (["V100", "T4"], "auto", 0, ["on cuda:1 in fp16"]),
        (["H100", "H100"], "cuda:1", 0, ["on cuda:1 in bf16"]),
    ],
)
@pytest.mark.slow
def test_a_gpu_is_used_only_if_torch_has_kernels_for_it(
    emulating, train_command, cards, device, status, phrases
):
    done = run_python(emulating(*cards), *train_command, "--device", device)
    assert done.returncode == status, done.stderr
    assert [phrase for phrase in phrases if phrase not in done.stderr] == []


@pytest.mark.parametrize(
    ("cards", "device", "message"),
    [(["T4", "T4"], "cuda:1", "would use the same GPU"), (["T4"], "auto", "more ranks than")],
)
@pytest.mark.slow
def test_ranks_never_share_a_gpu(emulating, train_command, tmp_path, cards, device, message):
    ranks = torchrun.start([*train_command, "--device", device], **emulating(*cards))
    with pytest.raises(AssertionError, match=message):
        torchrun.finish(ranks)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.1)])
@pytest.mark.slow
def test_two_gpus_without_nccl_learn_what_one_cpu_does(
    emulating, finished_run, tmp_path, precision, tolerance
):
    """Nine rows in batches of four leave one rank with nothing in each epoch's last step."""
    # With a large epsilon, the size of a gradient shows in the update.
    recipe = {"batch_size": 4, "num_epochs": 2, "learning_rate": 1e-3, "adam_epsilon": 0.01, "dropout": 0}
    rows = tiny.write_csv(tmp_path / "rows.csv", tiny.reviews(9))
    recipe |= {"train": rows, "model": finished_run / "model", "dev_fraction": 0}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in recipe.items()]
    flags.append("--allow-forgetting")
    command = ["-m", "textprep", "train", *flags, f"--precision={precision}", f"--out={tmp_path / 'two'}"]
    ranks = torchrun.start(command, **emulating("H100", "H100"))
    tp.train(out=tmp_path / "one", device="cpu", allow_forgetting=True, **recipe)
    assert f"cuda:0 in {precision}, with 2 ranks" in torchrun.finish(ranks)
    assert json.loads((tmp_path / "two/metrics.json").read_text(encoding="utf-8"))["train"]["rows"] == 18
    start, found, expected = (
        torch.cat([weight.flatten() for weight in load_file(run / "model/model.safetensors").values()])
        for run in (finished_run, tmp_path / "two", tmp_path / "one")
    )
    assert (found - expected).norm() < tolerance * (expected - start).norm()
