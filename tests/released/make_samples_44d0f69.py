"""Have commit 44d0f69 write a tiny sample of every format that it added or changed, and record its answers.

    PYTHONPATH=CHECKOUT_OF_44d0f69 python tests/released/make_samples_44d0f69.py FOLDER

`samples-44d0f69/` is what it wrote. Never write it again: give a new release a new folder.
These samples start from the data and the models of the earlier samples, which `borrow` copies beside them.
"""

import json
import os
import pickle
import random
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import textprep as tp

if __name__ == "__main__":
    import make_samples as first
    import make_samples_070b144 as second
else:
    from tests.released import make_samples as first, make_samples_070b144 as second

HERE = Path(__file__).resolve().parent
BORROWED = [*(f"samples/{name}" for name in [*second.BORROWED, "pairs.csv"]), "samples-070b144/tickets.csv"]
NGRAMS = {"method": "ngrams", "model": "base-bert"}
FINISHED_RUNS = {
    "ngrams": NGRAMS | {"train": "tickets.csv", "text_steps": second.TEXT_STEPS, "group_column": "user"},
    "ngrams-tags": NGRAMS | {"train": "tags.csv", "model": "base-roberta"},
    "ngrams-scores": NGRAMS | {"train": "scores.csv"},
    "ngrams-bert-pairs": NGRAMS | {"train": "pairs.csv"},
    "first-token": second.RECIPE | {"train": "reviews.csv", "method": "few-shot", "model": "base-first"},
    "grouped": second.RECIPE | {"train": "tickets.csv", "group_column": "user", "num_epochs": 7},
}
UNFINISHED_RUNS = {
    "duplicates": {"train": "tickets.csv", "text_steps": second.TEXT_STEPS, "batch_size": 48},
    "few-shot": {"train": "reviews.csv", "method": "few-shot", "model": "base-first"},
    "update": {"train": "more-tickets.csv", "model": "grouped/model", "batch_size": 64},
    "student": {"teacher": "grouped", "texts": "more-tickets.csv", "batch_size": 64},
    "folds": {"train": "reviews.csv", "folds": 2, "model": "model-fit"},
}
EXPORTS = {"int8-first-token": "first-token", "int8-grouped": "grouped"}
CALIBRATED = {
    "calibrated": {"model": "grouped"},
    "int8-calibrated": {"model": "int8-grouped"},
    "calibrated-renamed": {"model": "ngrams", "rename_labels": {"good": "fine"}},
}
JOBS = {
    "answers.csv": {"model": "calibrated", "max_error": 0.2},
    "explained.parquet": {"model": "grouped", "explain": 1},
}
JOB_ROWS = 2100  # An encoder's first part has 2,048 rows.
SHOWN_ROWS = [0, 1, 2047, 2048, 2099]


def borrow(folder):
    for name in BORROWED:
        source = HERE / name
        (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / source.name)


def train(name, out, **more):
    """Make the call that started the unfinished run of this name."""
    command = tp.distill if name == "student" else tp.train
    return command(**second.RECIPE | UNFINISHED_RUNS[name] | {"out": out} | more)


def run_job(out, **more):
    return tp.predict(data="job.csv", out=out, **JOBS[out] | more)


def rows_of_job(out):
    from textprep.frames.reading import read_frames

    rows = [row for frame in read_frames(out) for row in frame.to_pylist()]
    assert len(rows) == JOB_ROWS
    return [{name: _as_number(cell) for name, cell in rows[number].items()} for number in SHOWN_ROWS]


def _as_number(cell):
    with suppress(TypeError, ValueError):
        return float(cell)
    return cell


def write_data():
    """Write rows of new users, the old rows with some of those, and the input of the jobs."""
    generator = random.Random(1)
    header, *old = Path("tickets.csv").read_text().splitlines()
    new = []
    for number in range(300):
        label = generator.choice(["good", "bad"])
        clues = generator.choices(first.GOOD if label == "good" else first.BAD, k=2)
        text = " ".join([*clues, *generator.choices(first.FILLER, k=6)])
        new.append(f"{text},{label},newcomer{number},2024-04-01")
    Path("fresh.csv").write_text("\n".join([header, *new]) + "\n")
    Path("more-tickets.csv").write_text("\n".join([header, *old, *new[:60]]) + "\n")
    texts = (" ".join(generator.choices(first.GOOD + first.BAD, k=2)) for _ in range(JOB_ROWS))
    Path("job.csv").write_text("\n".join(["text", *texts]) + "\n")


def write_first_token_encoder():
    """Write a sentence encoder that reads the first token, which few-shot stores as version 3."""
    folder = shutil.copytree("base-bert", Path("base-first"))
    modules = [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))


def record_model(answers, model):
    answers["models"][model] = first.predictions(model)


def write_models(answers):
    for name, settings in FINISHED_RUNS.items():
        tp.train(out=name, **settings)
        shutil.rmtree(f"{name}/checkpoints", ignore_errors=True)
        record_model(answers, name)
    for name, model in EXPORTS.items():
        tp.export(model, name, int8=True)
        record_model(answers, name)
    for name, arguments in CALIBRATED.items():
        tp.calibrate(data="fresh.csv", out=name, **arguments)
        record_model(answers, name)
        answers["promises"][name] = tp.predict(name, first.TEXTS, max_error=0.2).to_pydict()
    # The row keys decide which of these rows are new to the model.
    answers["fresh_rows"] = tp.calibrate("grouped", "more-tickets.csv", "scratch")["rows"]
    shutil.rmtree("scratch")


def write_unfinished_runs(answers):
    from textprep.runs.results import cross_validation

    fit_fold = cross_validation._fit_or_read

    def crash_in_second_fold(model, held_out):
        """Record what names the first fold's file. That includes a path, so the tests must rename it."""
        if "fold" in answers:
            raise InterruptedError
        keys = held_out.rows["input_key"].to_numpy().tobytes()
        answers["fold"] = {"identity": repr([1, model.identity]), "keys": keys.hex()}
        return fit_fold(model, held_out)

    for name in UNFINISHED_RUNS:
        with mock.patch.object(cross_validation, "_fit_or_read", crash_in_second_fold):
            callbacks = [] if name == "folds" else [first.crash_after_checkpoint]
            with suppress(InterruptedError):
                train(name, f"unfinished-{name}", callbacks=callbacks)
        assert not Path(f"unfinished-{name}/metrics.json").exists()
    for name in UNFINISHED_RUNS:
        run = shutil.copytree(f"unfinished-{name}", "scratch")
        metrics = train(name, run, resume=True)
        answers["runs"][name] = {
            "scores": {key: metrics[key] for key in ("dev", "cross_validation", "update") if key in metrics},
            "losses": first.losses(run),
            "predictions": first.predictions(run),
        }
        shutil.rmtree(run)


def write_unfinished_jobs(answers):
    from textprep.inference.journal import Journal

    next_part = Journal.part

    def stop_after_one_part(journal, compute):
        if journal.rows:
            raise KeyboardInterrupt
        return next_part(journal, compute)

    for out in JOBS:
        run_job(out)
        answers["jobs"][out] = rows_of_job(out)
        Path(out).unlink()
        with mock.patch.object(Journal, "part", stop_after_one_part), suppress(KeyboardInterrupt):
            run_job(out)


def write_estimators(answers):
    from textprep.sklearn import TextClassifier, TextRegressor

    def columns(name):
        return zip(*(line.split(",") for line in Path(name).read_text().splitlines()[1:]), strict=True)

    texts, labels = columns("reviews.csv")
    scored_texts, scores = columns("scores.csv")
    few_shot = second.ESTIMATOR | {"method": "few-shot", "model": "base-first"}
    estimators = {
        "ngrams.pickle": TextClassifier(**NGRAMS, text_steps=second.TEXT_STEPS).fit(texts, labels),
        "few-shot.pickle": TextClassifier(**few_shot).fit(texts, labels),
        "regressor.pickle": TextRegressor(**second.ESTIMATOR).fit(scored_texts, list(map(float, scores))),
    }
    for name, estimator in estimators.items():
        answers["estimators"][name] = second.estimator_answers(estimator)
        estimator.metrics_["identity"]["settings"]["model"] = estimator.model  # Not this machine's path.
        Path(name).write_bytes(pickle.dumps(estimator))


def write_search(answers):
    recipe = {"num_epochs": 1, "dropout": 0, "metric": "loss", "device": "cpu"}
    recipe |= {"space": {"learning_rate": [0.0001, 0.0003, 0.001]}}
    tp.search("more-tickets.csv", model="grouped/model", out="search", sampler="grid", trials=2, **recipe)
    shutil.copytree("search", "scratch")
    tp.search(out="scratch", resume=True, trials=3)
    trials = json.loads(Path("scratch/trials.json").read_text())["trials"]
    answers["search"] = [{key: trial[key] for key in ("number", "params", "score")} for trial in trials]
    shutil.rmtree("scratch")


def main(folder):
    os.chdir(tempfile.mkdtemp())
    borrow(Path())
    borrowed = set(map(str, Path().iterdir()))
    write_data()
    write_first_token_encoder()
    answers = {"models": {}, "promises": {}, "runs": {}, "jobs": {}, "estimators": {}}
    write_models(answers)
    write_unfinished_runs(answers)
    write_unfinished_jobs(answers)
    write_estimators(answers)
    write_search(answers)
    Path("answers.json").write_text(json.dumps(answers) + "\n")
    first.remove_machine_names()
    shutil.copytree(".", folder, ignore=lambda _, names: set(names) & borrowed)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
