"""Have a release write a tiny sample of every stored format, and record its answers.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/make_samples.py FOLDER

`samples/` was written by commit a713553. Never write it again: give a new format a new folder.
"""

import json
import os
import random
import re
import shutil
import socket
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

import textprep as tp

PLACEHOLDER = "@FOLDER@"  # Stands for the samples' own folder, wherever a file names it.
CHECKPOINT_STEP = 6  # Within the second epoch, so there is a cursor and an earlier best.
GOOD, BAD, FILLER = ["warm", "fun", "great"], ["cold", "dull", "weak"], ["the", "film", "is", "a", "and"]
TEXTS = ["a warm film", "dull and cold", "Fun, and café ☕", "weak " * 20 + "and the film is great"]
PAIRS = list(zip(TEXTS, reversed(TEXTS), strict=True))

# Only one run has dropout: torch's own, which BERT uses, draws other masks on other processors.
RECIPE = {"num_epochs": 3, "learning_rate": 0.01, "max_length": 16, "log_steps": 2, "dropout": 0}
RECIPE |= {"save_steps": CHECKPOINT_STEP, "keep_checkpoints": 1, "metric": "loss", "device": "cpu"}
RUNS = {
    "roberta": {"train": "reviews.csv", "batch_size": 16, "keep": "tail", "dropout": 0.1},
    "bert": {"train": "pairs.csv", "batch_size": 16, "model": "base-bert"},
    "regression": {"train": "scores.csv", "batch_size": 8, "accumulation_steps": 2, "keep": "both"},
    "multi-label": {"train": "tags.csv", "batch_size": 32, "dev_fraction": 0.2},
    "fit": {},
}


def graph(**batching):
    from textprep import pipes

    tokenizer = tp.load_tokenizer("base-roberta")

    def preprocess(frame):
        ids = tp.encode(frame["text"], tokenizer, max_length=16)
        return tp.assign(frame, input_ids=ids, label=tp.encode_labels(frame["label"], ["good", "bad"]))

    batches = pipes.FrameSource("reviews.csv").map(preprocess).batch_frames(16, **batching)
    return batches.to_tensors(tokenizer.pad_id)


def train(name, out, **more):
    """The call that started the run of this name."""
    settings = {"model": "base-roberta", **RECIPE, **RUNS[name], "out": out, **more}
    if name == "fit":
        return tp.fit(graph(shuffle=True, seed=3), graph(), labels=["good", "bad"], **settings)
    return tp.train(**settings)


def train_on_prepared(out, **more):
    recipe = {name: value for name, value in RECIPE.items() if name != "max_length"} | more
    return tp.train("prepared.parquet", dev="reviews.csv", model="finished/model", out=out, **recipe)


def predictions(model):
    """The columns that `predict` adds. The BERT, and no other, takes pairs."""
    table = tp.predict(model, PAIRS if "-bert" in str(model) else TEXTS)
    return {name: column for name, column in table.to_pydict().items() if name not in ("text", "pair")}


def losses(run):
    """The log's training and dev losses. They show the last steps even where an earlier model was best."""
    entries = map(json.loads, Path(run, "log.jsonl").read_text().splitlines())
    return [[entry["kind"], entry["step"], entry["loss"]] for entry in entries]


def write_data():
    generator = random.Random(0)

    def text(*words):
        words = [*words, *generator.choices(FILLER, k=generator.randint(1, 14))]
        return " ".join(generator.sample(words, len(words)))

    def write(name, header, rows):
        Path(name).write_text("".join(",".join(map(str, row)) + "\n" for row in [header, *rows]))

    labels = ["good", "bad"] * 32
    texts = [text(*generator.choices(GOOD if label == "good" else BAD, k=2)) for label in labels]
    write("reviews.csv", ["text", "label"], zip(texts, labels, strict=True))
    pairs = zip(texts, [text() for _ in texts], labels, strict=True)
    write("pairs.csv", ["sentence1", "sentence2", "label"], pairs)
    scores = [round((40 if label == "good" else 10) + generator.uniform(0, 9), 2) for label in labels]
    write("scores.csv", ["text", "score"], zip(texts, scores, strict=True))
    # 100 rows have a label set of their own, and 40 share four.
    tags = [f"t{number}" for number in range(12)]
    sets = sorted({tuple(sorted(generator.sample(tags, 3))) for _ in range(400)})
    sets = generator.sample(sets, 100) + [(tag,) for tag in tags[:4]] * 10
    write("tags.csv", ["text", "labels"], [(text(*tags), "|".join(tags)) for tags in sets])
    return texts


def write_base_models(texts):
    import tokenizers
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    sizes |= {"max_position_embeddings": 34, "initializer_range": 0.3}
    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator(texts, special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    bpe.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    config = transformers.RobertaConfig(vocab_size=bpe.get_vocab_size(), type_vocab_size=1, **sizes)
    transformers.RobertaForMaskedLM(config).save_pretrained("base-roberta")
    bpe.save("base-roberta/tokenizer.json", pretty=False)
    Path("base-roberta/tokenizer_config.json").write_text('{"model_max_length": 32}')

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *GOOD, *BAD, *FILLER]
    vocab = {word: number for number, word in enumerate(words)}
    transformers.BertTokenizer(vocab=vocab, model_max_length=32).save_pretrained("base-bert")
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes)).save_pretrained(
        "base-bert"
    )


def crash_after_checkpoint(event):
    if event.kind == "step" and event.step > CHECKPOINT_STEP:
        raise InterruptedError


def write_runs(answers):
    for name in RUNS:
        with suppress(InterruptedError):
            train(name, f"unfinished-{name}", callbacks=[crash_after_checkpoint])
        run = shutil.copytree(f"unfinished-{name}", f"resumed-{name}")
        metrics = train(name, run, resume=True)
        answers["runs"][name] = {
            "steps": metrics["train"]["steps"],
            "dev": metrics["dev"],
            "losses": losses(run),
            "predictions": predictions(run),
        }
        if name != "roberta":  # The finished run has a model of that kind.
            shutil.copytree(f"{run}/model", f"model-{name}")
        shutil.rmtree(run)
    train("roberta", "finished", test="reviews.csv", title="A finished run")
    shutil.rmtree("finished/checkpoints")


def write_the_rest(answers):
    from textprep import pipes

    tp.export("finished/model", "onnx-roberta")
    tp.export("model-bert", "onnx-bert")
    labelled = {"finished/model": "roberta", "onnx-roberta": "roberta", "onnx-bert": "bert"}
    for model, run in (labelled | {f"model-{name}": name for name in RUNS if name != "roberta"}).items():
        data = RUNS[run].get("train", "reviews.csv")
        answers["models"][model] = {
            "predictions": predictions(model),
            "data": data,
            "scores": tp.evaluate(model, data),
        }

    tp.prepare("reviews.csv", "prepared.parquet", model="base-roberta", max_length=12, keep="tail")
    answers["prepared"] = {"dev": train_on_prepared("scratch")["dev"], "predictions": predictions("scratch")}
    shutil.rmtree("scratch")

    vocab = tp.build_vocab(tp.tokenize(TEXTS, "basic_english"), specials=["<pad>", "<unk>"], default="<unk>")
    vocab.save("vocab.json")
    answers["vocab"] = list(vocab)

    dataset = pipes.Resumable(graph(shuffle=True, seed=3))
    dataset.set_epoch(1)
    batches = iter(dataset)
    next(batches), next(batches)
    Path("graph-state.json").write_text(json.dumps(dataset.state_dict()))
    answers["graph"] = [batch["input_ids"].tolist() for batch in batches]

    # The trials keep the finished model's head, so no random start decides their scores.
    recipe = {"num_epochs": 1, "dropout": 0, "metric": "loss", "max_length": 16, "device": "cpu"}
    space = {"learning_rate": [0.0001, 0.0003, 0.001]}
    tp.search(
        "reviews.csv", model="finished/model", out="search", space=space, sampler="grid", trials=2, **recipe
    )
    answers["models"]["search"] = {
        "predictions": predictions("search"),
        "data": "reviews.csv",
        "scores": tp.evaluate("search", "reviews.csv"),
    }
    shutil.copytree("search", "scratch")
    tp.search(out="scratch", resume=True, trials=3)
    trials = json.loads(Path("scratch/trials.json").read_text())["trials"]
    answers["search"] = [{key: trial[key] for key in ("number", "params", "score")} for trial in trials]
    shutil.rmtree("scratch")


def remove_machine_names():
    import onnx

    with closing(sqlite3.connect("search/study.db")) as store:  # As text, the store is a fifth of the size.
        Path("search/study.sql").write_text("\n".join(store.iterdump()) + "\n")
    Path("search/study.db").unlink()
    for path in Path().glob("*/model.onnx"):
        model = onnx.load(path)
        for node in model.graph.node:  # The exporter's stack traces.
            node.ClearField("metadata_props")
        onnx.save(model, path)
    for path in text_files(Path()):
        text = path.read_text(encoding="utf-8").replace(str(Path.cwd()), PLACEHOLDER)
        text = re.sub(rf"{re.escape(socket.gethostname())}(?=:{PLACEHOLDER})", "host", text)
        path.write_text(text, encoding="utf-8")


def text_files(folder):
    return [path for path in folder.rglob("*") if path.suffix in (".json", ".jsonl", ".html", ".sql")]


def main(folder):
    folder.mkdir()
    os.chdir(folder)
    answers = {"runs": {}, "models": {}}
    write_base_models(write_data())
    write_runs(answers)
    write_the_rest(answers)
    Path("answers.json").write_text(json.dumps(answers) + "\n")
    remove_machine_names()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
