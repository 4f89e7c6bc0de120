import io
import logging
import shutil
import subprocess
import sys

import pyarrow.csv
import pytest

import textprep as tp
from tests import noisy, tiny
from tests.command_line import run_command
from textprep.base import progress
from textprep.inference import journal, predictor

PART_ROWS = 500
ROWS = 1800


@pytest.fixture
def job(finished_run, tmp_path, monkeypatch):
    """Return a function that runs the job, and that can stop it at the start of a given part."""
    monkeypatch.setattr(predictor, "_PART_ROWS", PART_ROWS)
    monkeypatch.setattr(journal, "_MIN_ROWS", 1)
    rows = tiny.reviews(ROWS)
    rows[700] = ("", "good")
    tiny.write_csv(tmp_path / "in.csv", rows)
    results = predictor.Predictor._results

    def run(*flags, out="out.csv", model=finished_run, stop_at=None):
        parts = []

        def counted(self, *arguments):
            if len(parts) == stop_at:
                raise KeyboardInterrupt
            parts.append(1)
            return results(self, *arguments)

        monkeypatch.setattr(predictor.Predictor, "_results", counted)
        return run_command("predict", model, tmp_path / "in.csv", "--out", tmp_path / out, *flags), len(parts)

    return run


def files_in(folder):
    return sorted(path.name for path in folder.iterdir() if path.suffix != ".textprep-crc32")


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
def test_a_stopped_job_goes_on_and_gives_an_unbroken_ones_output(out, job, tmp_path, capsys):
    assert job("--resume", out=f"unbroken-{out}") == (0, 4)
    assert job(out=out, stop_at=2) == (130, 2)
    assert "--resume" in capsys.readouterr().err
    assert not (tmp_path / out).exists()
    assert job("--resume", out=out, stop_at=1) == (130, 1)
    assert job("--resume", out=out) == (0, 1)
    assert (tmp_path / out).read_bytes() == (tmp_path / f"unbroken-{out}").read_bytes()
    assert files_in(tmp_path) == ["in.csv", out, f"unbroken-{out}"]


def test_a_job_that_is_stopped_at_once_says_that_it_kept_nothing(job, tmp_path, capsys):
    assert job(stop_at=0) == (130, 0)
    assert "nothing was written to" in capsys.readouterr().err
    assert files_in(tmp_path) == ["in.csv"]


def test_a_resumed_jobs_progress_counts_the_earlier_rows(job, monkeypatch, caplog):
    job(stop_at=2)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    caplog.set_level(logging.INFO, "textprep")
    job("--resume")
    assert f"{ROWS - 1:,} rows are done" in caplog.text  # One row has no text.


def test_a_part_that_was_cut_short_is_computed_again(job, tmp_path):
    job(out="unbroken.csv")
    job(stop_at=3)
    kept = tmp_path / ".out.csv.textprep-resume"
    kept.write_bytes(kept.read_bytes()[:-100])
    assert job("--resume") == (0, 2)
    assert (tmp_path / "out.csv").read_bytes() == (tmp_path / "unbroken.csv").read_bytes()


def test_a_change_is_refused_by_name_and_loses_nothing(job, finished_run, tmp_path, capsys):
    from safetensors.numpy import load_file, save_file

    job(stop_at=2)
    other = shutil.copytree(finished_run / "model", tmp_path / "other")
    weights = load_file(other / "model.safetensors")
    weights["classifier.out_proj.bias"] = weights["classifier.out_proj.bias"] + 0.01
    save_file(weights, other / "model.safetensors", {"format": "pt"})
    original = (tmp_path / "in.csv").read_bytes()

    def refusal(*flags, **options):
        capsys.readouterr()
        assert job("--resume", *flags, **options) == (2, 0)
        return capsys.readouterr().err

    assert "--top-k changed" in refusal("--top-k", 1)
    assert "the model changed" in refusal(model=other)
    (tmp_path / "in.csv").write_bytes(original[:-6] + b"X" + original[-5:])
    assert "the input changed" in refusal()
    (tmp_path / "in.csv").write_bytes(original)
    assert job("--resume") == (0, 2)


def test_a_file_of_someone_elses_is_left_alone(job, tmp_path):
    theirs = tmp_path / ".out.csv.textprep-resume"
    theirs.write_text("my notes")
    assert job() == (0, 4)
    assert job("--resume") == (2, 0)
    assert theirs.read_text(encoding="utf-8") == "my notes"


def test_a_killed_process_resumes(tmp_path):
    tp.train(noisy.rows(2500, seed=0), out=tmp_path / "run", method="ngrams")
    pyarrow.csv.write_csv(noisy.rows(40_000, seed=1), tmp_path / "in.csv")
    killed = """
import os, textprep as tp
from textprep.inference.predictor import Predictor
results, calls = Predictor._results, []
Predictor._results = lambda *arguments: os._exit(9) if calls else calls.append(1) or results(*arguments)
tp.predict("run", "in.csv", "out.jsonl", abstain=0.1)
"""
    assert subprocess.run([sys.executable, "-c", killed], cwd=tmp_path, check=False).returncode == 9
    assert (tmp_path / ".out.jsonl.textprep-resume").stat().st_size > 100_000
    for name in ("out.jsonl", "unbroken.jsonl"):
        tp.predict(tmp_path / "run", tmp_path / "in.csv", tmp_path / name, abstain=0.1, resume=True)
    assert (tmp_path / "out.jsonl").read_bytes() == (tmp_path / "unbroken.jsonl").read_bytes()
    assert files_in(tmp_path) == ["in.csv", "out.jsonl", "run", "unbroken.jsonl"]


def test_resume_needs_files(finished_run, tmp_path):
    with pytest.raises(tp.TextprepError, match="--resume needs files"):
        tp.predict(finished_run, ["a film"], tmp_path / "out.csv", resume=True)


@pytest.mark.parametrize("command", ["predict", "evaluate", "audit", "select"])
def test_progress_is_shown_in_lines_unless_quiet(command, finished_run, tiny_model, monkeypatch, caplog):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    caplog.set_level(logging.INFO, "textprep")
    rows = noisy.rows(100, seed=0)
    labelled = tp.assign(rows, label=["good", "bad"] * 50)
    calls = {
        "predict": lambda **quiet: tp.predict(finished_run, rows, **quiet),
        "evaluate": lambda **quiet: tp.evaluate(finished_run, labelled, **quiet),
        "audit": lambda **quiet: tp.audit(rows, model=tiny_model, **quiet),
        "select": lambda **quiet: tp.select(finished_run, rows.select(["text"]), 5, **quiet),
    }
    calls[command](quiet=True)
    assert "rows are done" not in caplog.text
    calls[command]()
    assert "100 of 100 rows are done" in caplog.text


def test_a_terminal_gets_a_bar(monkeypatch, caplog):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(progress, "_SECONDS_BEFORE_A_BAR", 0)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(sys, "stderr", Terminal())
    caplog.set_level(logging.INFO, "textprep")
    with progress.row_progress(50) as advance:
        advance(10)
    assert "/50" in sys.stderr.getvalue()
    assert not caplog.text
