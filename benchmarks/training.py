"""Training speed and peak memory beside transformers' Trainer, on a GPU where there is one.

It downloads nothing: the weights are random, of roberta-base's size, and the rows are random ids with lengths
like SST-2's. Every contender trains all layers on the same rows, in the same precision, with fused AdamW
and clipping. After a warm-up they take turns of a few steps.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

import textprep as tp
from benchmarks.harness import EndTurn, Figures, peak_host_megabytes, print_table, take_turns, timed
from textprep import pipes
from textprep.config.settings import DeviceSettings
from textprep.model.cpu_kernels import has_onednn, onednn_product
from textprep.model.roberta import RobertaConfig
from textprep.training.devices import Hardware

BATCH_SIZE = 32
# Trainer sorts this many batches at a time, given four times as many. Only whole groups are a fair sample.
GROUP_STEPS = 50
BASELINE, OURS = "Trainer, random batches", "textprep, random batches"


@dataclass(frozen=True)
class Race:
    folder: Path
    hardware: Hardware
    turn_steps: int
    warm_turns: int
    timed_turns: int

    @property
    def steps(self) -> int:
        return self.turn_steps * (self.warm_turns + self.timed_turns)

    def rows(self) -> dict[str, list]:
        return make_rows(BATCH_SIZE * max(self.steps, 4 * GROUP_STEPS))

    def stopwatch(self, end_turn: EndTurn) -> Callable[[int], None]:
        """A function to call after each step."""
        on_gpu, start = self.hardware.device.type == "cuda", time.perf_counter()

        def after_step(step: int) -> None:
            nonlocal start
            if step % self.turn_steps == 0:
                if on_gpu:
                    torch.cuda.synchronize()
                seconds = time.perf_counter() - start
                # Reserved, not allocated: CUDA graphs hold memory that the second figure does not show.
                peak = torch.cuda.max_memory_reserved() / 2**20 if on_gpu else peak_host_megabytes()
                end_turn({"seconds": seconds, "memory": peak})
                start = time.perf_counter()

        return after_step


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


def ours(race: Race, end_turn: EndTurn, *, compile: bool = False, onednn: bool = True) -> None:
    torch.backends.mkldnn.enabled = onednn
    after_step = race.stopwatch(end_turn)
    with tempfile.TemporaryDirectory() as out:
        tp.fit(
            pipes.FrameSource(race.rows()).batch_frames(BATCH_SIZE, shuffle=True).to_tensors(1),
            labels=["no", "yes"],
            model=race.folder,
            out=out,
            max_steps=race.steps,
            max_length=128,
            save_steps=0,
            device=str(race.hardware.device),
            precision=race.hardware.precision,
            compile=compile,
            quiet=True,
            callbacks=[lambda event: event.kind == "step" and after_step(event.step)],
        )


def trainer(race: Race, end_turn: EndTurn, *, sampling: str) -> None:
    import transformers

    after_step, data, hardware = race.stopwatch(end_turn), race.rows(), race.hardware

    class Timer(transformers.TrainerCallback):
        def on_step_end(
            self, args: object, state: transformers.TrainerState, *_: object, **__: object
        ) -> None:
            after_step(state.global_step)

    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(race.folder / "tokenizer.json"), pad_token="<pad>"
    )
    arguments = transformers.TrainingArguments(
        str(race.folder / "trainer"),
        per_device_train_batch_size=BATCH_SIZE,
        max_steps=race.steps,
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
        transformers.RobertaForSequenceClassification.from_pretrained(race.folder),
        arguments,
        data_collator=transformers.DataCollatorWithPadding(tokenizer),
        train_dataset=[dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)],
        callbacks=[Timer()],
    )
    run.remove_callback(transformers.PrinterCallback)
    run.train()


def bare_products(race: Race, end_turn: EndTurn) -> None:
    """The CPU's GFLOPS on one of the model's products and nothing else, by each of torch's libraries."""
    rows, weight, repeats = torch.randn(448, 768), torch.randn(3072, 768), 50
    libraries = {"torch's default": torch.nn.functional.linear}
    if has_onednn():
        libraries["oneDNN"] = onednn_product

    def rate(product: Callable[..., torch.Tensor]) -> float:
        seconds = timed(lambda: [product(rows, weight).shape for _ in range(repeats)])["seconds"]
        return 2 * len(rows) * weight.numel() * repeats / seconds / 1e9

    with race.hardware.in_use(advice=""):
        for _ in range(race.warm_turns + race.timed_turns):
            end_turn({name: rate(product) for name, product in libraries.items()})


def gigaflops_per_row(race: Race) -> float:
    """In the layers' products, forwards and backwards. The last layer mostly sees first tokens only."""
    config, tokens = RobertaConfig(), np.mean([len(ids) for ids in race.rows()["input_ids"]])
    keys_and_values = 2 * config.hidden_size**2
    rest = keys_and_values + 2 * config.hidden_size * config.intermediate_size
    return 6 * (tokens * (config.num_hidden_layers * (keys_and_values + rest) - rest) + rest) / 1e9


def report(race: Race, turns: dict[str, list[Figures]]) -> None:
    turns = {name: figures[race.warm_turns :] for name, figures in turns.items()}
    products = turns.pop("products", [])
    rows = BATCH_SIZE * race.turn_steps * race.timed_turns
    speed = {name: rows / sum(turn["seconds"] for turn in own) for name, own in turns.items()}
    memory = {name: own[-1]["memory"] for name, own in turns.items()}
    print_table(
        ["Contender", "Rows a second", "Ratio", "Peak MB", "Ratio"],
        [
            [
                name,
                f"{speed[name]:,.1f}",
                f"{speed[name] / speed[BASELINE]:.2f}×",
                f"{memory[name]:,.0f}",
                f"{memory[name] / memory[BASELINE]:.2f}×",
            ]
            for name in turns
        ],
    )
    achieved = speed[OURS] * gigaflops_per_row(race)
    for library in products[0] if products else []:
        rate = np.median([turn[library] for turn in products])
        print(f"textprep's {achieved:.0f} GFLOPS are {achieved / rate:.0%} of the {rate:.0f} of {library}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--groups", type=int, help=f"of {GROUP_STEPS} timed steps: 3 on a GPU, 1 on a CPU")
    args = parser.parse_args()
    hardware = Hardware.choose(DeviceSettings(device=args.device, precision=args.precision))
    on_gpu = hardware.device.type == "cuda"
    if torch.cuda.device_count() > 1:
        parser.error("Trainer would use every GPU. Show it one, with CUDA_VISIBLE_DEVICES=0.")
    contenders = {
        BASELINE: partial(trainer, sampling="random"),
        "Trainer, grouped by length": partial(trainer, sampling="group_by_length"),
        OURS: ours,
    }
    if on_gpu:
        contenders["textprep --compile"] = partial(ours, compile=True)
    elif hardware.precision == "fp32":
        contenders |= {"textprep, without oneDNN": partial(ours, onednn=False), "products": bare_products}
    # A GPU's warm-up is long enough to compile every shape.
    turn_steps, warm_turns, groups = (50, 3, args.groups or 3) if on_gpu else (5, 1, args.groups or 1)
    with tempfile.TemporaryDirectory() as folder:
        save_model(Path(folder))
        race = Race(Path(folder), hardware, turn_steps, warm_turns, groups * GROUP_STEPS // turn_steps)
        turns = take_turns({name: partial(run, race) for name, run in contenders.items()})
    print(f"{torch.cuda.get_device_name() if on_gpu else f'{torch.get_num_threads()} threads'}, {hardware}\n")
    report(race, turns)


if __name__ == "__main__":
    main()
