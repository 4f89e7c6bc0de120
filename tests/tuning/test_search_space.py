"""What a search decides without training anything."""

import math
import subprocess
import sys

import optuna
import pytest
from hypothesis import given, strategies as st
from sklearn.model_selection import ParameterGrid

import textprep as tp
from textprep.cli.main import main
from textprep.config.settings import SearchSettings
from textprep.tuning.processes import assign_devices
from textprep.tuning.sampling import Sampling
from textprep.tuning.space import OneOf, Range, grid_of, read_space


def space_of(space=None, **settings):
    return read_space(SearchSettings(train="rows.csv", out="search", space=space, **settings))


def draws(space, count, sampler, seed=0):
    study, sampling = optuna.create_study(), Sampling(space, sampler=sampler, seed=seed)
    return [sampling.draw(study.ask()) for _ in range(count)]


def test_a_space_file_has_ranges_log_ranges_and_choices(tmp_path):
    (tmp_path / "space.yaml").write_text(
        "learning-rate: {low: 1e-5, high: 1e-4, log: true}\nwarmup: {low: 0, high: 0.3, step: 1e-1}\n"
        "freeze_layers: {low: 0, high: 2}\nschedule: {choices: [linear, cosine, linear]}\n"
        "class_weights: [null, balanced, {spam: 3}]\n"
    )
    assert space_of(tmp_path / "space.yaml") == {
        "learning_rate": Range(1e-5, 1e-4, log=True),
        "warmup": Range(0.0, 0.3, step=0.1),
        "freeze_layers": Range(0, 2),
        "schedule": OneOf(["linear", "cosine"]),
        "class_weights": OneOf([None, "balanced", {"spam": 3.0}]),
    }


def test_the_default_space_leaves_alone_what_was_set():
    assert set(space_of()) == {"learning_rate", "batch_size", "warmup", "weight_decay"}
    assert set(space_of(learning_rate=3e-5, max_tokens=999)) == {"warmup", "weight_decay"}
    with pytest.raises(tp.TextprepError, match="nothing to search"):
        space_of(learning_rate=3e-5, batch_size=8, sampler="grid")


@pytest.mark.parametrize(
    ("space", "settings", "message"),
    [
        ({}, {}, "space is empty"),
        ({"lr": [1e-5]}, {}, "Did you mean learning_rate"),
        ({"dev_fraction": [0.1, 0.2]}, {}, "All trials share"),
        ({"text_column": ["a", "b"]}, {}, "Give --dev"),
        ({"batch_size": 16}, {}, "list of choices"),
        ({"batch_size": []}, {}, "list of choices"),
        ({"batch_size": [16, 0]}, {}, "cannot be 0"),
        ({"batch_size": {"low": 8, "high": 32, "step": 1.5}}, {}, "a whole number"),
        ({"warmup": {"low": 0, "high": 2}}, {}, "cannot be 2"),
        ({"warmup": {"low": 0, "high": 1, "step": 0.3}}, {}, "exactly 1"),
        ({"warmup": {"low": 0, "high": 1, "step": 0}}, {}, "exactly 1"),
        ({"warmup": {"low": 0.5, "high": 0.1}}, {}, "must be under"),
        ({"warmup": {"low": 0, "high": 1, "log": True}}, {}, "above 0"),
        ({"warmup": {"low": 0, "high": 1, "lgo": True}}, {}, "Cannot search over"),
        ({"schedule": {"low": "cosine", "high": "linear"}}, {}, "Only numbers"),
        ({"warmup": {"low": 0, "high": 1}}, {"sampler": "grid"}, "grid cannot cover"),
        ({"seed": {"low": 0, "high": 10**12}}, {"sampler": "grid"}, "over 100,000 points"),
        ({"max_length": [64, 514]}, {}, "limit of 512"),
        ({"freeze_layers": {"low": 0, "high": 3}}, {}, "Cannot freeze 3"),
        ({"max_tokens": [4, 400]}, {}, "longest row"),
        ({"metric": ["loss", "rmse"]}, {}, "does not suit"),
        (None, {"score": "acuracy"}, "does not suit"),
        (None, {"dev_fraction": 0}, "needs dev rows to score"),
        (None, {"test": "missing.csv"}, "missing.csv"),
        (None, {"storage": "no url"}, "not a database URL"),
        (None, {"listeners": print}, "list of functions"),
        (None, {"after": (row for row in [])}, "must be a function"),
        (None, {"after": lambda _, rows=iter(row for row in []): rows}, "cannot be sent"),  # noqa: B008
    ],
)
def test_mistakes_are_refused_before_any_trial(space, settings, message, tiny_model, reviews_csv, tmp_path):
    with pytest.raises(tp.TextprepError, match=message):
        tp.search(reviews_csv, out=tmp_path, model=tiny_model, space=space, **settings)
    assert {path.name for path in tmp_path.iterdir()} <= {".lock"}


def test_a_mistake_on_the_command_line_exits_with_2(capsys):
    assert main(["search", "--train", "rows.csv", "--out", "search", "--space", "missing.yaml"]) == 2
    assert "Cannot read missing.yaml" in capsys.readouterr().err


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(tp.TextprepError, match=r"\.\[search\]"):
        tp.search("rows.csv", out="search")


def test_naming_the_function_loads_neither_torch_nor_optuna():
    code = "import sys, textprep; textprep.search; assert not {'torch', 'optuna'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_grid_visits_each_point_once():
    weights = [None, {"spam": 3.0}]
    space = space_of({"warmup": {"low": 0, "high": 0.3, "step": 0.1}, "class_weights": weights})
    expected = list(ParameterGrid({"warmup": [0.0, 0.1, 0.2, 0.3], "class_weights": weights}))
    drawn = draws(space, len(expected), "grid")
    assert all(point in drawn for point in expected)


@given(st.integers(0, 50), st.integers(1, 20), st.integers(1, 20))
def test_a_grid_of_steps_has_both_ends_and_no_rounding_noise(low, step, count):
    ends = {"low": low / 100, "high": (low + step * count) / 100, "step": step / 100}
    expected = [(low + step * number) / 100 for number in range(count + 1)]
    assert grid_of(space_of({"weight_decay": ends})) == {"weight_decay": expected}


def test_draws_follow_the_seed_and_never_repeat_between_workers():
    space = space_of({"learning_rate": {"low": 1e-7, "high": 1e-3, "log": True}})
    study = optuna.create_study()
    workers = [Sampling(space, sampler="random", seed=0) for _ in range(2)]
    shared = [workers[number % 2].draw(study.ask()) for number in range(200)]
    assert shared == draws(space, 200, "random") != draws(space, 200, "random", seed=1)
    rates = [params["learning_rate"] for params in shared]
    assert len(set(rates)) == 200
    assert 70 < sum(rate < 1e-5 for rate in rates) < 130


def test_tpe_closes_in_on_the_best_region():
    sampling = Sampling(
        space_of({"learning_rate": {"low": 1e-7, "high": 1e-1, "log": True}}), sampler="tpe", seed=0
    )
    study, misses = optuna.create_study(), []
    for _ in range(50):
        trial = study.ask()
        misses.append(abs(math.log10(sampling.draw(trial)["learning_rate"]) + 5))
        study.tell(trial, misses[-1])
    assert sum(misses[20:]) / 30 < 1  # Random draws miss by 1.67 on average.


@pytest.mark.parametrize(
    ("device", "jobs", "gpus", "expected"),
    [
        ("auto", 2, 0, ["cpu", "cpu"]),
        ("cpu", 2, 4, ["cpu", "cpu"]),
        ("auto", 2, 4, ["cuda:0", "cuda:1"]),
        ("cuda", 5, 3, ["cuda:0", "cuda:1", "cuda:2"]),
        ("auto", 2, 1, ["cuda:0", "cuda:0"]),
        ("cuda:2", 2, 4, ["cuda:2", "cuda:2"]),
    ],
)
def test_each_candidate_has_a_gpu_of_its_own_where_there_are_several(device, jobs, gpus, expected):
    assert assign_devices(device, jobs=jobs, gpus=list(range(gpus))) == expected
