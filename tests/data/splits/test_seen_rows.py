"""Rows that a model has learnt from are left out of its scores, also for a copy of the model."""

import os
import shutil

import pyarrow as pa
import pyarrow.csv
import pytest

import textprep as tp
from tests import searches, tiny
from tests.command_line import run_command
from tests.splitting import dev_rows, read_and_split
from textprep.base.download import cache_folder
from textprep.data.splits import key_cache


def rows(start, stop):
    """Each row has a name of its own, and a label that only memorising can tell. A user has two rows."""
    numbers = range(start, stop)
    return pa.table(
        {
            "text": [" ".join(tiny.FILLER[int(digit)] for digit in f"{number:04o}") for number in numbers],
            "label": [["good", "bad"][number * number % 7 % 2] for number in numbers],
            "user": [number // 2 for number in numbers],
        }
    )


@pytest.fixture
def fit(tiny_model, tmp_path):
    def fit(data, out="run", **settings):
        return tp.train(
            data, out=tmp_path / out, method="ngrams", model=tiny_model, dev_fraction=0, **settings
        )

    return fit


def test_test_rows_and_evaluate_score_only_the_new_rows(fit, tmp_path, capsys):
    run = tmp_path / "run"
    gaps = pa.table({"text": ["", "the the"], "label": ["good", None], "user": [900, 901]})
    mixed = pa.concat_tables([gaps, rows(100, 130), rows(60, 100), rows(130, 150)])
    scores = fit(rows(0, 100), test=mixed)["test"]
    assert scores == tp.evaluate(run, mixed) == tp.evaluate(run, rows(100, 150)) | {"seen_rows": 40}
    assert (scores["rows"], scores["include_seen"]) == (50, False)
    assert len(pyarrow.csv.read_csv(run / "predictions.csv")) == len(mixed)
    for page in ("report.html", "model/README.md"):
        assert "leave out 40 test rows" in (run / page).read_text(encoding="utf-8")

    pyarrow.csv.write_csv(mixed, tmp_path / "mixed.csv")
    assert run_command("evaluate", run, tmp_path / "mixed.csv") == 0
    assert "leave out 40 rows" in capsys.readouterr().out
    everything = fit(rows(0, 100), test=mixed, include_seen=True, overwrite=True)["test"]
    assert everything == tp.evaluate(run, mixed, include_seen=True)
    assert (everything["rows"], everything["seen_rows"]) == (90, 40)
    assert "include 40 test rows" in (run / "model/README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["test", "dev"])
def test_a_run_is_refused_before_training_if_no_row_is_new(fit, tmp_path, name):
    events = []
    with pytest.raises(tp.TextprepError, match=f"40 of the 40 {name} rows .* --include-seen"):
        fit(rows(0, 100), callbacks=[events.append], **{name: rows(0, 40)})
    assert not events


def test_compare_leaves_out_for_all_models_what_any_has_learnt(fit, tmp_path):
    fit(rows(0, 100), "first")
    fit(rows(50, 150), "second")
    models = [tmp_path / "first", tmp_path / "second"]
    result = tp.compare(models, on=rows(0, 200))
    assert (result["rows"], result["seen_rows"]) == (50, 150)
    for model, entry in zip(models, result["models"], strict=True):
        assert entry["scores"] == tp.evaluate(model, rows(150, 200)) | {"seen_rows": 150}
    assert tp.compare(models, on=rows(0, 200), include_seen=True)["rows"] == 200
    for score in (lambda: tp.compare(models, on=rows(0, 150)), lambda: tp.evaluate(models[0], rows(0, 9))):
        with pytest.raises(tp.TextprepError, match="--include-seen"):
            score()


def test_rows_that_share_only_a_group_are_seen_rows(fit, tmp_path, caplog):
    new = rows(99, 140)  # Its first row is of the same user as the last training row.
    metrics = fit(rows(0, 99), dev=new, test=new, group_column="user")
    for scores in (metrics["dev"], metrics["test"], tp.evaluate(tmp_path / "run", new)):
        assert (scores["rows"], scores["seen_rows"]) == (40, 1)
    assert tp.evaluate(tmp_path / "run", new.drop_columns("user"))["rows"] == 41
    assert "grouped its rows by 'user', but" in caplog.text


def test_a_dev_file_loses_its_seen_rows_except_in_a_run_of_an_earlier_release(tiny_model):
    options = {"dev": rows(80, 120), "model": tiny_model}
    assert dev_rows(read_and_split(rows(0, 100), **options)) == list(range(20, 40))
    assert dev_rows(read_and_split(rows(0, 100), version=3, **options)) == list(range(40))
    assert dev_rows(read_and_split(rows(0, 100), include_seen=True, **options)) == list(range(40))


def test_the_newest_rows_are_not_scored_where_they_repeat_older_ones_and_the_run_resumes(train):
    data = tp.assign(pa.concat_tables([rows(0, 96), rows(0, 4)]), day=list(range(100)))
    options = {"time_column": "day", "max_steps": 2}
    train(data, callbacks=[tiny.stop_at(1)], **options)
    dev = train(data, resume=True, **options)["dev"]
    assert (dev["rows"], dev["seen_rows"]) == (6, 4)


@pytest.mark.slow
def test_a_searchs_trials_and_its_test_rows_leave_out_seen_rows(tiny_model, tmp_path):
    options = searches.QUICK | {"model": tiny_model, "out": tmp_path, "space": {"max_length": [32, 64]}}
    metrics = tp.search(rows(0, 100), dev=rows(90, 120), test=rows(95, 130), sampler="grid", **options)
    assert [(metrics[name]["rows"], metrics[name]["seen_rows"]) for name in ("dev", "test")] == [
        (20, 10),
        (30, 5),
    ]
    assert "leave out 5 test rows" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_loaded_model_keeps_its_own_rows_when_its_run_is_replaced(fit, tmp_path):
    fit(rows(0, 100))
    old = tp.load_model(tmp_path / "run")
    fit(rows(100, 130), overwrite=True)
    assert tp.evaluate(old, rows(0, 200))["seen_rows"] == 100


def test_a_copy_finds_its_rows_and_groups_after_the_run_is_deleted(fit, tmp_path):
    fit(rows(0, 99), group_column="user")
    copy = shutil.copytree(tmp_path / "run/model", tmp_path / "copy")
    shutil.rmtree(tmp_path / "run")
    with pytest.raises(tp.TextprepError, match="99 of the 99 rows helped to train"):
        tp.calibrate(copy, rows(0, 99), tmp_path / "calibrated")
    result = tp.calibrate(copy, rows(0, 200), tmp_path / "calibrated")
    assert (result["rows"], result["independent_rows"]) == (100, 50)
    assert tp.evaluate(tmp_path / "calibrated", rows(0, 200))["seen_rows"] == 100

    without_groups = rows(100, 200).drop_columns("user")
    with pytest.raises(tp.TextprepError, match=r"--group-column.*--fresh-rows"):
        tp.calibrate(copy, without_groups, tmp_path / "calibrated")
    assert tp.calibrate(copy, without_groups, tmp_path / "calibrated", fresh_rows=True)["rows"] == 100


def test_an_update_from_a_copy_is_split_as_one_from_the_run(train, tmp_path):
    train(rows(0, 100), group_column="user", max_steps=1)
    copy = shutil.copytree(tmp_path / "run/model", tmp_path / "copy")
    from_copy, from_run = (read_and_split(rows(0, 200), model=model) for model in (copy, tmp_path / "run"))
    assert from_copy.split.split_by == {"group": "user"}
    assert dev_rows(from_copy) == dev_rows(from_run)


def test_on_another_machine_calibrate_needs_to_be_told_that_the_rows_are_fresh(
    fit, tmp_path, request, caplog
):
    fit(rows(0, 100))
    copy = shutil.copytree(tmp_path / "run/model", tmp_path / "copy")
    request.getfixturevalue("another_machine")
    with pytest.raises(tp.TextprepError, match=r"no record of the rows.*--fresh-rows"):
        tp.calibrate(copy, rows(100, 200), tmp_path / "calibrated")
    assert tp.calibrate(copy, rows(100, 200), tmp_path / "calibrated", fresh_rows=True)["rows"] == 100
    assert tp.evaluate(copy, rows(0, 100))["rows"] == 100
    assert "cannot check that these rows are new" in caplog.text

    tp.calibrate(tmp_path / "run", rows(100, 200), tmp_path / "of-the-run")
    assert tp.evaluate(tmp_path / "of-the-run", rows(0, 200))["seen_rows"] == 100


@pytest.mark.usefixtures("another_machine")
def test_the_cache_drops_the_keys_that_were_used_least_recently(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(key_cache, "_MOST_BYTES", 4 * key_cache._LEAST_FILE_BYTES)  # Room for two models.

    def copy_of_a_run(number):
        fit(rows(50 * number, 50 * number + 40), overwrite=True)
        return shutil.copytree(tmp_path / "run/model", tmp_path / str(number))

    copies = [copy_of_a_run(0), copy_of_a_run(1)]
    for path in (cache_folder() / "row-keys").iterdir():
        os.utime(path, (1, 1))
    tp.evaluate(copies[0], rows(0, 200))
    copies.append(copy_of_a_run(2))
    assert [tp.evaluate(copy, rows(0, 200))["seen_rows"] for copy in copies] == [40, 0, 40]
    assert len(list((cache_folder() / "row-keys").iterdir())) == 4


def test_a_cache_that_cannot_be_written_fails_no_run(fit, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TEXTPREP_CACHE", str(tmp_path / "file"))
    fit(rows(0, 100))
    assert tp.evaluate(tmp_path / "run", rows(0, 200))["seen_rows"] == 100
