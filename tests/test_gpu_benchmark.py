"""`python -m benchmarks.gpu` on an emulated GPU and on a CPU, and what it does when a part goes wrong."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.gpu import results
from benchmarks.gpu.training import covered, idle_share
from benchmarks.harness import prepare_together
from tests import tiny

ROOT = Path(__file__).parents[1]
ABSENT = ["datasets", "gigatoken", "hypothesis", "optuna", "python_calamine", "tokie", "xdist"]


@pytest.fixture
def benchmark_run(tmp_path):
    if sys.platform != "linux":
        pytest.skip("the benchmark reads its peak memory from Linux's /proc")

    def run(*flags, absent=ABSENT, emulated=None):
        folder = "tests/emulator/startup" if emulated else "tests/startup"
        startup = (ROOT / folder / "sitecustomize.py").read_text(encoding="utf-8")
        hiding = f"import sys\nsys.modules.update(dict.fromkeys({absent}))"
        (tmp_path / "sitecustomize.py").write_text(startup + hiding)
        # A CPU's compiler would take minutes. The static shapes still run.
        changes = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}", "TORCHDYNAMO_DISABLE": "1"}
        environment = (emulated or os.environ) | changes
        device = "--tiny" if emulated else "--device=cpu"
        command = ["-m", "benchmarks.gpu", device, "--cases=32-short", f"--out={tmp_path}", *flags]
        done = subprocess.run(
            [sys.executable, *command], cwd=ROOT, env=environment, capture_output=True, text=True
        )
        return done, json.loads((tmp_path / "results.json").read_text(encoding="utf-8"))

    return run


@pytest.fixture
def inputs(tiny_model, tmp_path):
    """The flags that give the benchmark a tiny model and a tiny SST-2, and time enough."""
    for split, rows in [("train", 200), ("dev", 20)]:
        lines = [f"{text} \t{int(label == 'good')}\n" for text, label in tiny.reviews(rows)]
        (tmp_path / f"{split}.tsv").write_text("sentence\tlabel\n" + "".join(lines))
    return [f"--model={tiny_model}", f"--data-dir={tmp_path}", "--seconds=3000"]


@pytest.mark.slow
def test_the_measuring_parts_run_on_an_emulated_gpu(benchmark_run, inputs, emulating):
    done, report = benchmark_run(
        *inputs, "--only", "training", "prediction", "example", emulated=emulating("H100")
    )
    assert (done.returncode, report["ok"]) == (0, True), done.stdout + done.stderr
    assert (report["machine"]["device"], report["machine"]["precision"]) == ("emulated H100", "bf16")
    assert report["parts"]["training"]["rows"]["32-short, textprep"]["speed_up"] > 0
    assert report["parts"]["prediction"]["rows"]["textprep"]["speed_up"] > 0
    assert report["parts"]["example"]["rows"]["SST-2, one epoch"]["resumed_from_step"] == 3


@pytest.mark.slow
def test_the_whole_command_runs_on_a_cpu(benchmark_run, inputs):
    done, report = benchmark_run(*inputs)
    assert (done.returncode, report["ok"]) == (0, True), done.stdout + done.stderr
    rows = {name: part["rows"] for name, part in report["parts"].items()}
    assert list(rows) == ["training", "prediction", "example", "tests", "compiled"]

    trainer, ours = rows["training"].values()
    for row in [trainer, ours, *rows["compiled"].values()]:
        assert min(row["peak_megabytes"], row["first_step_seconds"]) > 0
        assert 0 <= row["idle_share"] < 1
        assert row["speed_up"] == row["rows_per_second"] / trainer["rows_per_second"]
    assert rows["prediction"]["textprep"]["speed_up"] > 0
    [example] = rows["example"].values()
    assert (example["killed_at_step"], example["resumed_from_step"], example["rows"]) == (4, 3, 200)
    assert f"{example['accuracy']:.1%} on dev" in done.stdout
    skipped = {name.partition("[")[0] for name, test in rows["tests"].items() if test["outcome"] != "passed"}
    assert skipped == {
        "test_a_search_runs_its_trials_on_the_device",  # Optuna is hidden.
        "test_an_overflow_in_fp16_gets_advice_that_suits_the_card",
        "test_attention_takes_the_mask_as_it_is",
        "test_gradients_in_half_precision_are_near_those_in_fp32",
        "test_steps_never_wait_for_the_gpu",
    }
    assert len(rows["tests"]) > 10


def test_a_part_that_fails_hides_no_other(benchmark_run, tmp_path):
    flags = ["--only", "prediction", "example", f"--model={tmp_path}", f"--data-dir={tmp_path}"]
    done, report = benchmark_run(*flags, absent=["transformers"])
    assert (done.returncode, report["ok"]) == (1, False)
    assert "transformers" in report["parts"]["prediction"]["error"]
    assert "train.tsv" in report["parts"]["example"]["rows"]["SST-2, one epoch"]["error"]


def test_a_part_ends_at_its_limit(benchmark_run):
    done, report = benchmark_run("--only", "tests", "--seconds=0")
    assert done.returncode == 1
    assert report["parts"]["tests"]["error"].startswith("not finished")


def test_an_unfinished_row_keeps_its_figures_and_fails_the_part(tmp_path):
    journal = results.Journal(tmp_path / "rows.jsonl")
    with journal.row("whole"):
        journal.write("whole", rows_per_second=10)
    journal.write("cut", error=results.UNFINISHED, rows_per_second=30, peer="whole")
    report = results.report("cpu", ["part"], {"part": {"error": None, **journal.read()}})
    assert not report["ok"]
    assert report["parts"]["part"]["rows"]["cut"]["speed_up"] == 3


@pytest.mark.slow
def test_jobs_that_hang_or_die_cost_no_other_its_turn(tmp_path, monkeypatch):
    (tmp_path / "turn_jobs.py").write_text(
        "import os, time\n"
        "def late(wait): time.sleep(600)\n"
        "def hangs(wait): wait(); time.sleep(600)\n"
        "def dies(wait): os._exit(3)\n"
        "def works(wait): wait(); open(__file__ + '.done', 'w').close()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    import turn_jobs

    jobs = {name: getattr(turn_jobs, name) for name in ("late", "hangs", "dies", "works")}
    failures = prepare_together(jobs, prepare_seconds=8, turn_seconds=5)
    assert failures == {
        "late": "not ready after 8 s",
        "hangs": "not finished after 5 s",
        "dies": "exit status 3",
    }
    assert (tmp_path / "turn_jobs.py.done").exists()


def test_the_idle_share_counts_overlapping_kernels_once():
    for intervals in np.sort(np.random.default_rng(0).integers(0, 100, (50, 6, 2))).tolist():
        assert covered(map(tuple, intervals)) == len({tick for pair in intervals for tick in range(*pair)})
    kinds = {"kernel": 0, "gpu_memcpy": 100, "cuda_runtime": 500}
    trace = {"traceEvents": [{"ph": "M"}, *({"cat": cat, "ts": ts, "dur": 150} for cat, ts in kinds.items())]}
    assert idle_share(trace, "cuda", seconds=0.001) == 0.75
    with pytest.raises(RuntimeError, match="no kernels"):
        idle_share({"traceEvents": []}, "cuda", seconds=1)


@pytest.mark.parametrize(
    ("paths", "visible"), [(["tests/gpu"], "3"), (["tests/gpu", "tests/test_docs.py"], "")]
)
def test_cuda_is_hidden_outside_the_gpu_tests(paths, visible):
    script = "import os, pytest; pytest.main(); print([os.environ['CUDA_VISIBLE_DEVICES']])"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "3", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    output = subprocess.check_output(
        [sys.executable, "-c", script, "--markers", *paths], cwd=ROOT, env=environment, text=True
    )
    assert output.endswith(f"{[visible]}\n")
