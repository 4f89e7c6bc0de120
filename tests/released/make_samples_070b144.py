"""Have commit 070b144 write a tiny sample of every stored format, and record its answers.

    PYTHONPATH=CHECKOUT_OF_070b144 python tests/released/make_samples_070b144.py FOLDER

`samples-070b144/` is what it wrote. Never write it again: give a new release a new folder.
These samples start from the data and the models in `samples/`, so the tests lay one folder over the other.
"""

import json
import os
import pickle
import random
import re
import shutil
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import textprep as tp

if __name__ == "__main__":
    import make_samples as first
else:
    from tests.released import make_samples as first

BORROWED = ["base-roberta", "base-bert", "model-fit", "reviews.csv", "tags.csv", "scores.csv"]
TEXT_STEPS = [tp.lower, partial(tp.replace, old=re.compile(r" ?https?://\S+"), new="")]
RECIPE = first.RECIPE | {"model": "base-roberta", "batch_size": 16}
RUNS = {
    "text-steps": {"train": "tickets.csv", "text_steps": TEXT_STEPS, "batch_size": 48, "dropout": 0.1},
    "keep-all": {"train": "reviews.csv", "keep": "all", "max_length": 8},
    "threshold": {"train": "tags.csv", "batch_size": 32, "dev_fraction": 0.2},
    "few-shot": {"train": "reviews.csv", "model": "base-bert", "method": "few-shot"},
    "groups": {"train": "tickets.csv", "group_column": "user", "max_length": 6, "batch_size": 48},
    "times": {"train": "tickets.csv", "time_column": "day", "batch_size": 48},
    "modernbert": {"train": "reviews.csv", "model": "base-modernbert"},
    "modernbert-few-shot": {"train": "reviews.csv", "model": "base-modernbert", "method": "few-shot"},
    "student": {"teacher": "model-fit", "texts": "tickets.csv", "max_length": 6, "batch_size": 48},
}
EXPORTS = {
    "onnx-text-steps": {"model": "run-with-test"},
    "onnx-int8": {"model": "model-few-shot", "int8": True},
}
ESTIMATOR = {"model": "base-roberta", "max_steps": 8, "learning_rate": 0.01, "device": "cpu"}


def train(name, out, **more):
    """Make the call that started the run of this name."""
    command = tp.distill if name == "student" else tp.train
    return command(**RECIPE | RUNS[name] | {"out": out} | more)


def train_on_prepared(out, **more):
    recipe = {name: value for name, value in first.RECIPE.items() if name != "max_length"} | more
    return tp.train("prepared-2.parquet", dev="reviews.csv", model="model-fit", out=out, **recipe)


def data_of(name):
    return RUNS[name].get("train", "reviews.csv")


def estimator_answers(estimator):
    predictions = estimator.predict(first.TEXTS)
    answers = {"predictions": predictions if isinstance(predictions, list) else predictions.tolist()}
    if hasattr(estimator, "predict_proba"):
        answers["probabilities"] = estimator.predict_proba(first.TEXTS).tolist()
    return answers


def write_tickets():
    """Each text comes three times with another URL, so a split by what the model sees would differ."""
    generator = random.Random(0)
    reviews = Path("reviews.csv").read_text().splitlines()[1:]
    lines = ["text,label,user,day"]
    for number, review in enumerate(reviews * 3):
        text, label = review.split(",")
        user = f"user{generator.randrange(40)}"
        day = f"2024-03-{generator.randint(1, 28):02}"
        lines.append(f"{text} https://example.org/{number},{label},{user},{day}")
    Path("tickets.csv").write_text("\n".join(lines) + "\n")


def write_modernbert():
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.ModernBertConfig(
        vocab_size=len(tp.load_tokenizer("base-bert").vocab),
        hidden_size=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=8,
        max_position_embeddings=32,
        local_attention=4,
        classifier_pooling="mean",
        initializer_range=0.3,
        pad_token_id=0,
        bos_token_id=2,
        cls_token_id=2,
        eos_token_id=3,
        sep_token_id=3,
    )
    transformers.ModernBertForMaskedLM(config).save_pretrained("base-modernbert")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(f"base-bert/{name}", "base-modernbert")


def record_model(answers, model, data):
    answers["models"][model] = {
        "predictions": first.predictions(model),
        "data": data,
        "scores": tp.evaluate(model, data),
    }


def write_runs(answers):
    for name in RUNS:
        with suppress(InterruptedError):
            train(name, f"unfinished-{name}", callbacks=[first.crash_after_checkpoint])
        run = shutil.copytree(f"unfinished-{name}", f"resumed-{name}")
        metrics = train(name, run, resume=True)
        answers["runs"][name] = {
            "steps": metrics["train"]["steps"],
            "dev": metrics.get("dev"),
            "losses": first.losses(run),
            "predictions": first.predictions(run),
        }
        if name not in ("text-steps", "groups", "times", "student"):
            shutil.copytree(f"{run}/model", f"model-{name}")
            record_model(answers, f"model-{name}", data_of(name))
        shutil.rmtree(run)

    # It has enough dev rows for --abstain.
    train("text-steps", "run-with-test", dev_fraction=0.6, test="reviews.csv", save_steps=0)
    shutil.rmtree("run-with-test/checkpoints")
    record_model(answers, "run-with-test", "tickets.csv")
    answers["abstaining"] = tp.predict("run-with-test", first.TEXTS, abstain=0.2).to_pydict()


def write_estimators(answers):
    from textprep.sklearn import TextClassifier, TextRegressor

    def columns(name):
        return zip(*(line.split(",") for line in Path(name).read_text().splitlines()[1:]), strict=True)

    texts, labels = columns("reviews.csv")
    tagged_texts, tags = columns("tags.csv")
    scored_texts, scores = columns("scores.csv")
    estimators = {
        "classifier.pickle": TextClassifier(**ESTIMATOR, text_steps=TEXT_STEPS).fit(texts, labels),
        "tagger.pickle": TextClassifier(**ESTIMATOR).fit(tagged_texts, [cell.split("|") for cell in tags]),
        "regressor.pickle": TextRegressor(**ESTIMATOR).fit(scored_texts, list(map(float, scores))),
    }
    for name, estimator in estimators.items():
        answers["estimators"][name] = estimator_answers(estimator)
        estimator.metrics_["identity"]["settings"]["model"] = "base-roberta"  # Not this machine's path.
        Path(name).write_bytes(pickle.dumps(estimator))


def write_the_rest(answers):
    for name, arguments in EXPORTS.items():
        tp.export(out=name, **arguments)
        record_model(answers, name, "reviews.csv")

    tp.prepare(
        "tickets.csv", "prepared-2.parquet", model="base-roberta", max_length=12, text_steps=TEXT_STEPS
    )
    answers["prepared"] = {
        "dev": train_on_prepared("scratch")["dev"],
        "predictions": first.predictions("scratch"),
    }
    shutil.rmtree("scratch")

    # The trials keep the model's head, so no random start decides their scores.
    recipe = {"num_epochs": 1, "dropout": 0, "metric": "loss", "max_length": 16, "device": "cpu"}
    recipe |= {"text_steps": TEXT_STEPS, "space": {"learning_rate": [0.0001, 0.0003, 0.001]}}
    tp.search("tickets.csv", model="model-fit", out="search", sampler="grid", trials=2, **recipe)
    shutil.copytree("search", "scratch")
    tp.search(out="scratch", resume=True, trials=3)
    trials = json.loads(Path("scratch/trials.json").read_text())["trials"]
    answers["search"] = [{key: trial[key] for key in ("number", "params", "score")} for trial in trials]
    shutil.rmtree("scratch")


def main(folder):
    samples = Path(__file__).resolve().parent / "samples"
    os.chdir(tempfile.mkdtemp())
    for name in BORROWED:
        (shutil.copytree if (samples / name).is_dir() else shutil.copy)(samples / name, name)
    write_tickets()
    write_modernbert()
    answers = {"runs": {}, "models": {}, "estimators": {}}
    write_runs(answers)
    write_estimators(answers)
    write_the_rest(answers)
    Path("answers.json").write_text(json.dumps(answers) + "\n")
    first.remove_machine_names()
    shutil.copytree(".", folder, ignore=lambda _, names: set(names) & set(BORROWED))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
