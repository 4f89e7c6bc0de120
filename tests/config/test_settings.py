import json

import pytest
import yaml

import textprep as tp
from tests.pages import ROOT
from textprep.config.loading import load_settings, save_settings
from textprep.config.settings import TrainSettings

REQUIRED = {"train": "d.csv", "out": "run"}


@pytest.fixture(params=["keywords", "mapping", "json", "yaml"])
def load(request, tmp_path):
    def by_route(**values):
        if request.param == "keywords":
            return load_settings(TrainSettings, **REQUIRED | values)
        if request.param == "mapping":
            return load_settings(TrainSettings, values, **REQUIRED)
        path = tmp_path / f"config.{request.param}"
        path.write_text((json.dumps if request.param == "json" else yaml.dump)(values))
        return load_settings(TrainSettings, path, **REQUIRED)

    return by_route


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"learning_rat": 1}, "no setting 'learning_rat'. Did you mean learning_rate"),
        ({"epochs": 1}, "Did you mean num_epochs"),
        ({"batch_size": 0}, "greater than or equal to 1"),
        ({"batch_size": 1.5}, "valid integer"),
        ({"batch_size": True}, "not a yes-or-no"),
        ({"learning_rate": "nan"}, "finite"),
        ({"schedule": "step"}, "'linear', 'cosine', 'noam' or 'constant'"),
        ({"device": "gpu"}, "give auto, cpu, cuda"),
        ({"class_weights": "heavy"}, "spam=3"),
        ({"class_weights": {"a": -1}}, "greater than 0"),
        ({"resume": True, "overwrite": True}, "one of them"),
        ({"patience": 2, "dev_fraction": 0}, "need rows to score"),
        ({"version": 2}, "version"),
    ],
)
def test_every_route_is_validated(load, values, message):
    with pytest.raises(tp.TextprepError, match=message):
        load(**values)


def test_every_route_warns_of_recompiling(load, caplog):
    load(compile=True, max_length=64)
    assert not caplog.text
    load(compile=True)
    assert "recompiles" in caplog.text


def test_flags_over_file_over_defaults(tmp_path):
    (tmp_path / "c.yaml").write_text("learning_rate: 1e-5\nseed: 3\npatience: 2\ntext_column: 2\n")
    settings = load_settings(TrainSettings, tmp_path / "c.yaml", seed="4", patience="none", **REQUIRED)
    assert (settings.learning_rate, settings.seed, settings.patience, settings.warmup) == (1e-5, 4, None, 0.1)
    assert settings.text_column == "2"


def test_saved_settings_load_equal(tmp_path):
    settings = load_settings(TrainSettings, class_weights="a=2,b=0.5", dev=[tmp_path], **REQUIRED)
    save_settings(settings, tmp_path / "settings.json")
    assert load_settings(TrainSettings, tmp_path / "settings.json") == settings


@pytest.mark.parametrize("text", ["- a list", "a: [", "out: !!python/object/apply:os.getcwd []"])
def test_files_that_are_not_settings(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(tp.TextprepError, match=r"c\.yaml"):
        load_settings(TrainSettings, tmp_path / "c.yaml")


def test_the_papers_recipe_loads():
    settings = load_settings(TrainSettings, ROOT / "recipes" / "sst2-roberta-paper.yaml", **REQUIRED)
    assert (settings.learning_rate, settings.warmup, settings.num_epochs) == (1e-5, 0.06, 10)
