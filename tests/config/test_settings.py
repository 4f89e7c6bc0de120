import json

import pyarrow as pa
import pytest
import yaml

import textprep as tp
from tests.pages import ROOT
from textprep.config.loading import flag, load_settings, save_settings, suggestion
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


ALIASES = "title:\n  a0: &a0 [x, x, x, x, x]\n" + "".join(
    f"  a{level + 1}: &a{level + 1} [{f'*a{level}, ' * 10}]\n" for level in range(12)
)
MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{level + 1}: &a{level + 1} {{<<: [*a{level}, *a{level}]}}\n" for level in range(60)
)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.yaml", ALIASES, "limit of 100,000 values"),
        ("c.yaml", MERGES, "limit of 100,000 values"),
        ("c.yaml", "title: &a [*a]", "limit of 100,000 values"),
        ("c.yaml", f"title: &a {'x' * 20_000}\ndev: [{'*a, ' * 600}]", "limit of 100,000 values"),
        ("c.yaml", "title: " + "[" * 2000 + "]" * 2000, "limit of 50 levels"),
        ("c.yaml", "title: " + "x" * 5_000_000, "limit of 4 MiB"),
        ("c.yaml", "seed: " + "9" * 5000, "c.yaml is not valid"),
        ("c.yaml", "resume: !!bool maybe", "c.yaml is not valid"),
        ("c.yaml", "title: *" + "x" * 5000, "undefined alias"),
        ("c.yaml", "".join(f"key{number}: 1\n" for number in range(500)), "490 more problems"),
        ("c.yaml", f"version: [{'1, ' * 1000}]", "format version"),
        ("c.json", '{"title": ' + "[" * 100_000, "nests too deeply"),
        ("c.json", '{"title": ' + "[" * 500 + "]" * 500 + "}", "cannot be a value of type list"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_expands_or_is_broken_gets_a_short_error(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(tp.TextprepError, match=message) as failure:
        load_settings(TrainSettings, tmp_path / name, **REQUIRED)
    assert len(str(failure.value)) < 700


@pytest.mark.parametrize("title", ["2026-02-30", "2026-02-03", "2026-02-03 10:00:00", "12:30", "1.10", "no"])
def test_a_title_is_text_as_written(tmp_path, monkeypatch, title):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    (tmp_path / "c.yaml").write_text(f"title: {title}\ntest: &files [2026-02-03]\ndev: *files\nsheet: null\n")
    settings = load_settings(TrainSettings, "~/c.yaml", **REQUIRED)
    assert (settings.title, settings.dev, settings.sheet) == (title, ["2026-02-03"], None)


@pytest.mark.parametrize("name", ["config", "model", "out", "seed"])
@pytest.mark.parametrize("kind", [pa.table, lambda data: pa.table(data).to_pylist()])
def test_a_table_in_place_of_a_setting_is_not_quoted(name, kind):
    given = {name: kind({"text": ["private"] * 100})}
    with pytest.raises(tp.TextprepError, match="a value of type") as failure:
        load_settings(TrainSettings, given.pop("config", None), **REQUIRED | given)
    assert "private" not in str(failure.value)


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("--txet-column", "--text-column"),
        ("--label-col", "--label-column"),
        ("--batchsize", "--batch-size"),
        ("--learning_rate", "--learning-rate"),
        ("--max-seq-length", "--max-length"),
        ("--lr", "--learning-rate"),
        ("--modle", "--model"),
        ("--user-column", None),
        ("--id-column", None),
        ("--min-length", None),
        ("--test-size", None),
        ("--num-workers", None),
        ("--verbose", None),
        ("-x", None),
        ("--", None),
    ],
)
def test_only_near_misses_are_suggested(wrong, right):
    expected = f" Did you mean {right}?" if right else ""
    assert suggestion(wrong, map(flag, TrainSettings.model_fields)) == expected
