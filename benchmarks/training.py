"""Training speed and peak memory beside transformers' Trainer, on a GPU where there is one.

It downloads nothing: the weights are random, of roberta-base's or ModernBERT-base's size, and the rows are
random ids with lengths like SST-2's. Every contender trains all layers on the same rows, with fused AdamW and
clipping, and in the same precision unless its name gives another. After a warm-up they take short turns.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import tokenizers
import torch

import textprep as tp
from benchmarks.harness import EndTurn, Figures, peak_host_megabytes, print_table, take_turns, timed
from textprep import pipes
from textprep.model.devices import has_fast_bf16

BATCH_SIZE = 32
# Trainer sorts this many batches at a time, given four times as many. Only whole groups are a fair sample.
GROUP_STEPS = 50
BASELINE, OURS = "Trainer, random batches", "textprep, random batches"
BASE = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
TINY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
# On a GPU, transformers would fetch native kernels from the hub, and fail where there is no network.
WITHOUT_HUB_KERNELS = {"use_kernels": False}

Rows = dict[str, list]
AfterStep = Callable[[int], None]


@dataclass(frozen=True)
class Setup:
    """What the contenders have in common."""

    folder: Path
    device: str
    precision: str
    batch_size: int
    steps: int


@dataclass(frozen=True)
class Race:
    setup: Setup
    turn_steps: int
    warm_turns: int
    timed_turns: int

    def rows(self) -> Rows:
        return make_rows(BATCH_SIZE * max(self.setup.steps, 4 * GROUP_STEPS))

    def run(self, contender: Callable[[Setup, Rows, AfterStep], None], end_turn: EndTurn) -> None:
        device, rows = self.setup.device, self.rows()
        start = time.perf_counter()

        def after_step(step: int) -> None:
            nonlocal start
            if step % self.turn_steps == 0:
                end_turn({"seconds": clock(device) - start, "memory": peak_megabytes(device)})
                start = time.perf_counter()

        contender(self.setup, rows, after_step)


def clock(device: str) -> float:
    """The time once the device has done all that it was given."""
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def peak_megabytes(device: str) -> float:
    # Reserved, not allocated: CUDA graphs hold memory that the second figure does not show.
    return torch.cuda.max_memory_reserved() / 2**20 if device == "cuda" else peak_host_megabytes()


def default_precision(device: str) -> str:
    if device == "cuda":
        return "bf16" if torch.cuda.get_device_capability()[0] >= 8 else "fp16"
    return "fp32"


def make_rows(count: int, tokens: int | None = None) -> Rows:
    """Rows of so many tokens each, or with lengths like SST-2's."""
    random = np.random.default_rng(0)
    lengths = (
        [tokens - 2] * count if tokens else np.clip(random.gamma(1.5, 7.2, count).astype(int) + 1, 1, 64)
    )
    ids = [[0, *random.integers(4, 50_000, length).tolist(), 2] for length in lengths]
    return {"input_ids": ids, "label": random.integers(0, 2, count).tolist()}


def save_model(
    folder: Path, sizes: dict[str, int] = BASE, texts: Iterable[str] = (), *, modernbert: bool = False
) -> None:
    """Save a classifier with random weights, and a tokenizer trained on the texts."""
    import transformers

    config = transformers.RobertaConfig(
        max_position_embeddings=514, type_vocab_size=1, vocab_size=50265, **sizes
    )
    if modernbert:
        config = transformers.ModernBertConfig(classifier_pooling="mean", pad_token_id=1)
    torch.manual_seed(0)
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    bpe, special = tokenizers.ByteLevelBPETokenizer(), ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    bpe.train_from_iterator(texts, config.vocab_size, special_tokens=special, show_progress=False)
    bpe.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    bpe.save(str(folder / "tokenizer.json"))


def ours(
    setup: Setup,
    rows: Rows,
    after_step: AfterStep,
    *,
    shuffle: bool = True,
    compile: bool = False,
    onednn: bool = True,
    precision: str | None = None,
) -> None:
    torch.backends.mkldnn.enabled = onednn
    with tempfile.TemporaryDirectory() as out:
        tp.fit(
            pipes.FrameSource(rows).batch_frames(setup.batch_size, shuffle=shuffle).to_tensors(1),
            labels=["no", "yes"],
            model=setup.folder,
            out=out,
            max_steps=setup.steps,
            max_length=256,
            save_steps=0,
            device=setup.device,
            precision=precision or setup.precision,
            compile=compile,
            quiet=True,
            callbacks=[lambda event: event.kind == "step" and after_step(event.step)],
        )


def choose_attention(*, one_shape: bool) -> None:
    """Give transformers its faster kernel. cuDNN's, torch's first choice, plans anew for each shape."""
    torch.backends.cuda.enable_cudnn_sdp(one_shape)


def trainer(setup: Setup, rows: Rows, after_step: AfterStep, *, sampling: str) -> None:
    import transformers

    class Timer(transformers.TrainerCallback):
        def on_step_end(
            self, args: object, state: transformers.TrainerState, *_: object, **__: object
        ) -> None:
            after_step(state.global_step)

    choose_attention(one_shape=len(set(map(len, rows["input_ids"]))) == 1)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(setup.folder / "tokenizer.json"), pad_token="<pad>"
    )
    arguments = transformers.TrainingArguments(
        str(setup.folder / "trainer"),
        per_device_train_batch_size=setup.batch_size,
        max_steps=setup.steps,
        train_sampling_strategy=sampling,
        optim="adamw_torch_fused",
        bf16=setup.precision == "bf16",
        fp16=setup.precision == "fp16",
        tf32=(setup.device == "cuda" and torch.cuda.get_device_capability()[0] >= 8) or None,
        use_cpu=setup.device == "cpu",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    run = transformers.Trainer(
        transformers.AutoModelForSequenceClassification.from_pretrained(setup.folder, **WITHOUT_HUB_KERNELS),
        arguments,
        data_collator=transformers.DataCollatorWithPadding(tokenizer),
        train_dataset=[dict(zip(rows, row, strict=True)) for row in zip(*rows.values(), strict=True)],
        callbacks=[Timer()],
    )
    run.remove_callback(transformers.PrinterCallback)
    run.train()


def bare_products(race: Race, end_turn: EndTurn) -> None:
    """The CPU's GFLOPS on one of the model's products and nothing else, by each of torch's libraries."""
    from textprep.model.cpu_kernels import has_onednn, onednn_product
    from textprep.model.devices import Hardware

    rows, weight, repeats = torch.randn(448, 768), torch.randn(3072, 768), 50
    libraries = {"torch's default": torch.nn.functional.linear}
    if has_onednn():
        libraries["oneDNN"] = onednn_product

    def rate(product: Callable[..., torch.Tensor]) -> float:
        seconds = timed(lambda: [product(rows, weight).shape for _ in range(repeats)])["seconds"]
        return 2 * len(rows) * weight.numel() * repeats / seconds / 1e9

    with Hardware(torch.device("cpu"), "fp32").in_use(advice=""):
        for _ in range(race.warm_turns + race.timed_turns):
            end_turn({name: rate(product) for name, product in libraries.items()})


def gigaflops_per_row(race: Race) -> float:
    """In the layers' products, forwards and backwards. The last layer mostly sees first tokens only."""
    tokens = np.mean([len(ids) for ids in race.rows()["input_ids"]])
    keys_and_values = 2 * BASE["hidden_size"] ** 2
    rest = keys_and_values + 2 * BASE["hidden_size"] * BASE["intermediate_size"]
    return 6 * (tokens * (BASE["num_hidden_layers"] * (keys_and_values + rest) - rest) + rest) / 1e9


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
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16", "fp16"], default="auto")
    parser.add_argument("--model", choices=["roberta", "modernbert"], default="roberta")
    parser.add_argument("--groups", type=int, help=f"of {GROUP_STEPS} timed steps: 3 on a GPU, 1 on a CPU")
    args = parser.parse_args()
    on_gpu = torch.cuda.is_available() if args.device == "auto" else args.device == "cuda"
    device = "cuda" if on_gpu else "cpu"
    if on_gpu and torch.cuda.device_count() != 1:
        parser.error("Trainer uses every GPU. Show it exactly one, as CUDA_VISIBLE_DEVICES=0 does.")
    precision = args.precision
    if precision == "auto":
        precision = "bf16" if has_fast_bf16(torch.device(device)) else default_precision(device)
    contenders = {
        BASELINE: partial(trainer, sampling="random"),
        "Trainer, grouped by length": partial(trainer, sampling="group_by_length"),
        OURS: ours,
    }
    if on_gpu:
        contenders["textprep --compile"] = partial(ours, compile=True)
    elif precision == "fp32":
        contenders["textprep, without oneDNN"] = partial(ours, onednn=False)
    else:
        contenders["textprep in fp32"] = partial(ours, precision="fp32")
    # A GPU's warm-up is long enough to compile every shape.
    turn_steps, warm_turns, groups = (50, 3, args.groups or 3) if on_gpu else (5, 1, args.groups or 1)
    timed_turns = groups * GROUP_STEPS // turn_steps
    with tempfile.TemporaryDirectory() as folder:
        save_model(Path(folder), modernbert=args.model == "modernbert")
        setup = Setup(Path(folder), device, precision, BATCH_SIZE, turn_steps * (warm_turns + timed_turns))
        race = Race(setup, turn_steps, warm_turns, timed_turns)
        jobs = {name: partial(race.run, contender) for name, contender in contenders.items()}
        if not on_gpu and precision == "fp32" and args.model == "roberta":
            jobs["products"] = partial(bare_products, race)
        turns = take_turns(jobs)
    print(
        f"{torch.cuda.get_device_name() if on_gpu else f'{torch.get_num_threads()} threads'}, {precision}\n"
    )
    report(race, turns)


if __name__ == "__main__":
    main()
