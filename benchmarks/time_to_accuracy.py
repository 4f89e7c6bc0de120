"""A CPU's time from SST-2's files to a dev accuracy: the quick recipe, beside a usual recipe in Trainer.

Trainer trains all layers for an epoch in batches of 32, at 2e-5 after the 6% of warm-up of RoBERTa's paper.
The quick recipe has twice its steps, as it ends near 91.7%. If that too ends short, it starts afresh with
twice as many, and the clock runs on.

The clock covers reading, tokenizing, loading the model and training. Each contender is scored after every
1,600 rows, with the clock stopped, and ends once it gets there. They take turns from one score to the next.
"""

import argparse
import math
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import textprep as tp
from benchmarks.harness import EndTurn, print_table, take_turns
from examples.sst2 import MAX_LENGTH, QUICK, graph
from textprep.sst2 import LABELS, load_sst2

MODEL, ROWS_BETWEEN_SCORES = "FacebookAI/roberta-base", 1600
USUAL = {
    "per_device_train_batch_size": 32,
    "learning_rate": 2e-5,
    "warmup_steps": 0.06,
    "num_train_epochs": 1,
}


class Clock:
    def __init__(self, name: str, end_turn: EndTurn) -> None:
        self._name, self._end_turn = name, end_turn
        self.seconds, self._last = 0.0, time.perf_counter()

    def after_step(self) -> None:
        now = time.perf_counter()
        self.seconds, self._last = self.seconds + now - self._last, now

    def after_score(self, rows: int, accuracy: float) -> None:
        print(f"{self._name}: {accuracy:.2%} after {rows:,} rows and {self.seconds:.0f} s", file=sys.stderr)
        self._end_turn({"seconds": self.seconds, "rows": rows, "accuracy": accuracy})
        self._last = time.perf_counter()


def ours(args: argparse.Namespace, end_turn: EndTurn, *, seed: int) -> None:
    fit = tp.fit  # This imports training, which is off the clock, as Trainer's imports are.
    clock, recipe = Clock(f"textprep, seed {seed}", end_turn), dict(QUICK)
    batch_size, steps, rows = recipe.pop("batch_size"), 2 * recipe.pop("max_steps"), 0

    def watch(event: Any) -> None:
        nonlocal rows
        if event.kind == "step":
            clock.after_step()
            rows += event.values["rows"]
        elif event.kind == "evaluation":
            clock.after_score(rows, event.values["accuracy"])

    data, tokenizer = load_sst2(args.sst2), tp.load_tokenizer(MODEL)
    while clock.seconds < args.limit:
        with tempfile.TemporaryDirectory() as out:
            metrics = fit(
                graph(data.train, tokenizer, batch_size, shuffle=True, seed=seed),
                graph(data.dev, tokenizer, batch_size),
                labels=LABELS,
                tokenizer=tokenizer,
                max_length=MAX_LENGTH,
                model=MODEL,
                seed=seed,
                max_steps=steps,
                eval_steps=ROWS_BETWEEN_SCORES // batch_size,
                target_score=args.accuracy,
                out=out,
                device="cpu",
                quiet=True,
                callbacks=[watch],
                **recipe,
            )
        if metrics["dev"]["accuracy"] >= args.accuracy:
            return
        steps *= 2


def trainer(args: argparse.Namespace, end_turn: EndTurn, *, seed: int) -> None:
    import datasets
    from transformers import (
        AutoModelForSequenceClassification,
        AutoTokenizer,
        PrinterCallback,
        Trainer,
        TrainerCallback,
        TrainingArguments,
        set_seed,
    )

    clock = Clock(f"Trainer, seed {seed}", end_turn)

    class Watch(TrainerCallback):
        def on_step_end(self, arguments: Any, state: Any, control: Any, **_: Any) -> None:
            clock.after_step()
            rows = state.global_step * arguments.train_batch_size
            control.should_evaluate = rows % ROWS_BETWEEN_SCORES == 0

        def on_evaluate(self, arguments: Any, state: Any, control: Any, metrics: Any, **_: Any) -> None:
            accuracy = metrics["eval_accuracy"]
            clock.after_score(state.global_step * arguments.train_batch_size, accuracy)
            control.should_training_stop = accuracy >= args.accuracy or clock.seconds > args.limit

    def accuracy_of(found: Any) -> dict[str, float]:
        return {"accuracy": (found.predictions.argmax(1) == found.label_ids).mean()}

    def tokenized(table: Any) -> datasets.Dataset:
        encode = partial(tokenizer, truncation=True, max_length=MAX_LENGTH)
        return datasets.Dataset(table).map(encode, batched=True, input_columns="text", new_fingerprint="0")

    datasets.disable_progress_bars()
    data, tokenizer = load_sst2(args.sst2), AutoTokenizer.from_pretrained(MODEL)
    with tempfile.TemporaryDirectory() as out:
        arguments = TrainingArguments(
            out, **USUAL, seed=seed, use_cpu=True, save_strategy="no", report_to="none", disable_tqdm=True
        )
        set_seed(arguments.seed)
        run = Trainer(
            AutoModelForSequenceClassification.from_pretrained(MODEL),
            arguments,
            train_dataset=tokenized(data.train),
            # By length, which only shortens the wait: the clock is stopped.
            eval_dataset=tokenized(
                data.dev.take(np.argsort([len(text) for text in data.dev["text"].to_pylist()]))
            ),
            processing_class=tokenizer,
            compute_metrics=accuracy_of,
            callbacks=[Watch()],
        )
        run.remove_callback(PrinterCallback)
        run.train()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sst2", type=Path, help="GLUE's SST-2 folder")
    parser.add_argument("--accuracy", type=float, default=0.92)
    parser.add_argument(
        "--limit", type=float, default=math.inf, help="seconds after which a contender gives up"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--trainer-seeds", type=int, nargs="+", help="if fewer: each takes far longer")
    args = parser.parse_args()
    plans = [("Trainer", trainer, args.trainer_seeds or args.seeds), ("textprep", ours, args.seeds)]
    sides = {
        side: {f"{side}, seed {seed}": partial(run, args, seed=seed) for seed in seeds}
        for side, run, seeds in plans
    }
    scores = take_turns(sides["Trainer"] | sides["textprep"])
    last = {name: own[-1] for name, own in scores.items()}
    arrived = {name: score["accuracy"] >= args.accuracy for name, score in last.items()}
    print_table(
        ["Contender", "Got there", "Seconds", "Rows", "Scores on the way"],
        [
            [
                name,
                "yes" if arrived[name] else "no",
                f"{last[name]['seconds']:,.0f}",
                f"{last[name]['rows']:,}",
                ", ".join(f"{100 * score['accuracy']:.2f}" for score in own),
            ]
            for name, own in scores.items()
        ],
    )
    theirs, own = (
        statistics.median(last[name]["seconds"] if arrived[name] else math.inf for name in runs)
        for runs in sides.values()
    )
    if math.isfinite(theirs + own):  # A side that never got there has no time to compare.
        print(f"\nMedians: {own:.0f} s against {theirs:.0f} s, {theirs / own:.1f}× sooner.")


if __name__ == "__main__":
    main()
