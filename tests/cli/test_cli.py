import csv
import io
import json
import subprocess
import sys

import pytest

from textprep.cli.main import main


def run(capsys, *arguments):
    code = main([str(argument) for argument in arguments])
    return code, *capsys.readouterr()


def test_train_shows_its_choices_and_progress(tiny_model, reviews_csv, tmp_path):
    (tmp_path / "recipe.yaml").write_text("learning-rate: 1e-4\nmax_steps: 50\nlog_steps: 1\n")
    command = [
        sys.executable,
        "-m",
        "textprep",
        "train",
        "--train",
        "-",
        "--out",
        "run",
        "--model",
        tiny_model,
    ]
    command += ["--config", "recipe.yaml", "--max-steps", "3", "--json"]
    done = subprocess.run(
        command, input=reviews_csv.read_text(encoding="utf-8"), cwd=tmp_path, capture_output=True, text=True
    )
    assert json.loads(done.stdout)["train"]["steps"] == 3
    for expected in [
        "text: 'text'; label: 'label'",
        "classification over 2 labels",
        "3/3",
        "loss 0.",
        "rows/s",
    ]:
        assert expected in done.stderr
    assert (
        json.loads((tmp_path / "run" / "settings.json").read_text(encoding="utf-8"))["learning_rate"] == 1e-4
    )


def test_evaluate_and_predict(capsys, finished_run, reviews_csv):
    scores = json.loads(run(capsys, "evaluate", finished_run, reviews_csv, "--json")[1])
    assert (scores["rows"], scores["seen_rows"]) == (12, 108)
    assert "macro_f1" in run(capsys, "evaluate", finished_run / "model", reviews_csv)[1]
    rows = list(csv.DictReader(io.StringIO(run(capsys, "predict", finished_run, reviews_csv)[1])))
    assert [row["prediction"] for row in rows] == ["good", "bad"] * 60


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --out run", "--train is required"),
        ("train --train d.csv --out run --learning-rat 1", "Did you mean --learning-rate?"),
        ("train --train d.csv --out run --batch-size 0", "--batch-size"),
        ("train --train d.csv --out run --config nowhere.yaml", "Cannot read nowhere.yaml"),
        ("train --train nowhere.csv --out run", "nowhere.csv"),
        ("predict ./nowhere -", "no model at"),
        ("predict . -", "no config.json"),
        ("prepare d.csv --out d.csv", ".parquet"),
    ],
)
def test_a_mistake_exits_with_2(capsys, monkeypatch, tmp_path, arguments, message):
    monkeypatch.chdir(tmp_path)
    code, _, errors = run(capsys, *arguments.split())
    assert code == 2
    assert message in errors


def test_help_is_grouped_and_imports_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "textprep", "train", "--help-all"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "pydantic" in imported
    assert not {"torch", "pyarrow"} & imported
    assert (
        done.stdout.index("\nData:") < done.stdout.index("\nTraining:") < done.stdout.index("--learning-rate")
    )
