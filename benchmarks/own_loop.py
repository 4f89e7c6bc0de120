"""One plain PyTorch loop on SST-2, around textprep's encoder and around transformers' model.

Both start from the same weights, and train all of them on the same random batches, in fp32, under a linear
head, with fused AdamW. Each has a process of its own, and they take turns of one step after a warm-up.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from itertools import islice

import torch
from torch import Tensor, nn

import textprep as tp
from benchmarks.harness import EndTurn, print_table, take_turns
from benchmarks.training import BATCH_SIZE, WITHOUT_HUB_KERNELS, choose_attention, clock, peak_megabytes
from textprep import pipes
from textprep.sst2 import LABELS, load_sst2

WARM_STEPS = 1
BASELINE = "transformers' AutoModel"
Batches = list[dict[str, list]]


class TransformersEncoder(nn.Module):
    def __init__(self, name: str) -> None:
        import transformers

        super().__init__()
        choose_attention(one_shape=False)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.model = transformers.AutoModel.from_pretrained(name, dtype="float32", **WITHOUT_HUB_KERNELS)
        self.model.pooler = None  # Unused, so it should cost nothing.
        self.width = self.model.config.hidden_size

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.model(input_ids, attention_mask).last_hidden_state[:, 0]


def first_batches(args: argparse.Namespace) -> Batches:
    tokenizer = tp.load_tokenizer(args.model)
    graph = (
        pipes.FrameSource(load_sst2(args.data_dir).train)
        .map(lambda frame: tp.assign(frame, input_ids=tp.encode(frame["text"], tokenizer, max_length=128)))
        .batch_frames(BATCH_SIZE, shuffle=True)
        .to_tensors(tokenizer.pad_id)
    )
    batches = islice(graph, WARM_STEPS + args.steps)
    return [{name: values.tolist() for name, values in batch.items()} for batch in batches]


def train(
    load: Callable[[str], nn.Module], name: str, device: str, batches: Batches, end_turn: EndTurn
) -> None:
    encoder = load(name).to(device).train()
    torch.manual_seed(0)
    head = nn.Linear(encoder.width, len(LABELS), device=device)
    optimizer = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], 2e-5, fused=True)
    for lists in batches:
        batch = pipes.Batch({column: torch.tensor(values) for column, values in lists.items()})
        start = time.perf_counter()
        batch = batch.to(device)
        logits = head(encoder(batch["input_ids"], batch["attention_mask"]))
        nn.functional.cross_entropy(logits, batch["label"]).backward()
        optimizer.step()
        optimizer.zero_grad()
        end_turn({"seconds": clock(device) - start, "memory": peak_megabytes(device)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", help="GLUE's SST-2 folder; else it is downloaded")
    parser.add_argument("--model", default="FacebookAI/roberta-base")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=10, help="timed steps for each contender")
    args = parser.parse_args()
    batches, loaders = (
        first_batches(args),
        {BASELINE: TransformersEncoder, "tp.load_encoder": tp.load_encoder},
    )
    turns = take_turns(
        {k: partial(train, load, args.model, args.device, batches) for k, load in loaders.items()}
    )

    masks = torch.cat([torch.tensor(batch["attention_mask"]).flatten() for batch in batches[WARM_STEPS:]])
    rows = sum(len(batch["label"]) for batch in batches[WARM_STEPS:])
    speed = {name: rows / sum(turn["seconds"] for turn in own[WARM_STEPS:]) for name, own in turns.items()}
    where = torch.cuda.get_device_name() if args.device == "cuda" else f"{torch.get_num_threads()} threads"
    print(f"{args.model}, {where}, {rows:,} rows, {1 - masks.float().mean():.0%} padding\n")
    print_table(
        ["Encoder", "Rows a second", "Ratio", "Peak MB"],
        [
            [
                name,
                f"{speed[name]:,.1f}",
                f"{speed[name] / speed[BASELINE]:.2f}×",
                f"{own[-1]['memory']:,.0f}",
            ]
            for name, own in turns.items()
        ],
    )


if __name__ == "__main__":
    main()
