"""Training speed and peak memory beside transformers' Trainer, on a GPU where there is one.

It downloads nothing: the weights are random, of roberta-base's size, and the rows are random ids with lengths
like SST-2's. Every contender trains all layers on the same rows, in the same precision, with fused AdamW
and clipping. The first epoch is a warm-up, and the second is timed.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

import textprep as tp
from benchmarks.harness import Figures, in_own_process, interleave, peak_host_megabytes, print_table
from textprep import pipes
from textprep.config.settings import DeviceSettings
from textprep.training.devices import Hardware

BATCH_SIZE = 32
BASELINE = "Trainer, random batches"


class Stopwatch:
    def __init__(self, rows: int, hardware: Hardware) -> None:
        self._rows, self._on_gpu = rows, hardware.device.type == "cuda"
        self._epoch_ends: list[float] = []
        self._peak = 0.0

    def after_step(self, step: int) -> None:
        if step * BATCH_SIZE % self._rows == 0:
            if self._on_gpu:
                torch.cuda.synchronize()
            self._epoch_ends.append(time.perf_counter())
            # Reserved, not allocated: CUDA graphs hold memory that the second figure does not show.
            self._peak = torch.cuda.max_memory_reserved() / 2**20 if self._on_gpu else peak_host_megabytes()

    def figures(self) -> Figures:
        first, second = self._epoch_ends
        return {"speed": self._rows / (second - first), "memory": self._peak}


def make_rows(count: int) -> dict[str, list]:
    random = np.random.default_rng(0)
    lengths = np.clip(random.gamma(1.5, 7.2, count).astype(int) + 1, 1, 64)
    ids = [[0, *random.integers(4, 50_000, length).tolist(), 2] for length in lengths]
    return {"input_ids": ids, "label": random.integers(0, 2, count).tolist()}


def save_model(folder: Path) -> None:
    import tokenizers
    import transformers

    config = transformers.RobertaConfig(max_position_embeddings=514, type_vocab_size=1, vocab_size=50265)
    torch.manual_seed(0)
    transformers.RobertaForSequenceClassification(config).save_pretrained(folder)
    words = tokenizers.models.WordLevel({"<s>": 0, "<pad>": 1, "</s>": 2, "<unk>": 3}, "<unk>")
    tokenizers.Tokenizer(words).save(str(folder / "tokenizer.json"))


def ours(folder: Path, rows: int, hardware: Hardware, *, compile: bool) -> Figures:
    watch = Stopwatch(rows, hardware)
    tp.fit(
        pipes.FrameSource(make_rows(rows)).batch_frames(BATCH_SIZE, shuffle=True).to_tensors(1),
        labels=["no", "yes"],
        model=folder,
        out=folder / "run",
        overwrite=True,
        num_epochs=2,
        max_length=128,
        save_steps=0,
        device=str(hardware.device),
        precision=hardware.precision,
        compile=compile,
        quiet=True,
        callbacks=[lambda event: event.kind == "step" and watch.after_step(event.step)],
    )
    return watch.figures()


def trainer(folder: Path, rows: int, hardware: Hardware, *, sampling: str) -> Figures:
    import transformers

    watch, data = Stopwatch(rows, hardware), make_rows(rows)

    class Timer(transformers.TrainerCallback):
        def on_step_end(
            self, args: object, state: transformers.TrainerState, *_: object, **__: object
        ) -> None:
            watch.after_step(state.global_step)

    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"), pad_token="<pad>"
    )
    arguments = transformers.TrainingArguments(
        str(folder / "trainer"),
        per_device_train_batch_size=BATCH_SIZE,
        num_train_epochs=2,
        train_sampling_strategy=sampling,
        optim="adamw_torch_fused",
        bf16=hardware.precision == "bf16",
        fp16=hardware.precision == "fp16",
        tf32=(hardware.device.type == "cuda" and torch.cuda.get_device_capability()[0] >= 8) or None,
        use_cpu=hardware.device.type == "cpu",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    run = transformers.Trainer(
        transformers.RobertaForSequenceClassification.from_pretrained(folder),
        arguments,
        data_collator=transformers.DataCollatorWithPadding(tokenizer),
        train_dataset=[dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)],
        callbacks=[Timer()],
    )
    run.remove_callback(transformers.PrinterCallback)
    run.train()
    return watch.figures()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--steps", type=int, help="in an epoch: 150 on a GPU and 8 on a CPU, unless given")
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    hardware = Hardware.choose(DeviceSettings(device=args.device, precision=args.precision))
    on_gpu = hardware.device.type == "cuda"
    if torch.cuda.device_count() > 1:
        parser.error("Trainer would use every GPU. Show it one, with CUDA_VISIBLE_DEVICES=0.")
    rows = BATCH_SIZE * (args.steps or (150 if on_gpu else 8))
    grouped = partial(trainer, sampling="group_by_length")
    contenders = {
        BASELINE: partial(trainer, sampling="random"),
        # Trainer sorts a quarter of the rows at a time, so a short epoch would hardly be grouped at all.
        **({"Trainer, grouped by length": grouped} if rows >= 100 * BATCH_SIZE else {}),
        "textprep, random batches": partial(ours, compile=False),
        **({"textprep --compile": partial(ours, compile=True)} if on_gpu else {}),
    }
    with tempfile.TemporaryDirectory() as folder:
        save_model(Path(folder))
        jobs = {name: partial(run, Path(folder), rows, hardware) for name, run in contenders.items()}
        results = interleave({name: partial(in_own_process, job) for name, job in jobs.items()}, args.rounds)
    print(f"{torch.cuda.get_device_name() if on_gpu else f'{torch.get_num_threads()} threads'}, {hardware}\n")
    base = results[BASELINE]
    print_table(
        ["Contender", "Rows a second", "Ratio", "Peak MB", "Ratio"],
        [
            [
                name,
                f"{r['speed']:,.1f}",
                f"{r['speed'] / base['speed']:.2f}×",
                f"{r['memory']:,.0f}",
                f"{r['memory'] / base['memory']:.2f}×",
            ]
            for name, r in results.items()
        ],
    )


if __name__ == "__main__":
    main()
