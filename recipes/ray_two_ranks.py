"""Train on two ranks, each of which reads only its own shard of a Ray Data dataset.

python recipes/ray_two_ranks.py FOLDER tcp://HOST:PORT

Run it on a node of a Ray cluster. FOLDER holds Parquet files with the columns `text` and `label` (0 or 1).
Rank 0 runs on this node, so HOST is this node's address, and PORT is a free port at which the ranks meet.
"""

import sys
from collections.abc import Iterator
from functools import partial
from itertools import chain, repeat
from typing import Any

import pyarrow as pa
import ray
import torch
import torch.distributed as dist
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import textprep as tp
from textprep import pipes

RANKS = 2
NO_ROWS = {
    "input_ids": torch.zeros(0, 1, dtype=torch.int64),
    "attention_mask": torch.zeros(0, 1, dtype=torch.bool),
    "label": torch.zeros(0, dtype=torch.int64),
}


def preprocess(frame: pa.RecordBatch, tokenizer: tp.Tokenizer) -> pa.RecordBatch:
    return tp.assign(frame, input_ids=tp.encode(frame["text"], tokenizer, max_length=128))


def graph_of(shard: ray.data.DataIterator, tokenizer: tp.Tokenizer) -> pipes.ToTensors:
    frames = pipes.FrameSource(partial(shard.iter_batches, batch_format="pyarrow", batch_size=None))
    frames = frames.map(partial(preprocess, tokenizer=tokenizer))
    # Ray has divided the rows already, so this rank takes all the batches of its shard.
    return frames.batch_frames(max_tokens=2048, shuffle=True, rank=0, replicas=1).to_tensors(tokenizer.pad_id)


def in_step(graph: pipes.ToTensors) -> Iterator[tuple[dict[str, torch.Tensor], int]]:
    """Yield each batch with the rows of its step on all ranks.

    Shards give unequal numbers of batches. A rank that has run out goes on with empty ones, so that no rank
    waits for ever and no row is dropped.
    """
    for batch in chain(graph, repeat(NO_ROWS)):
        rows = torch.tensor(len(batch["label"]))
        dist.all_reduce(rows)
        if rows == 0:
            return
        yield batch, int(rows)


def train_rank(
    rank: int, shard: ray.data.DataIterator, tokenizer: tp.Tokenizer, address: str, epochs: int
) -> dict[str, Any]:
    dist.init_process_group("gloo", init_method=address, rank=rank, world_size=RANKS)
    scores = torch.nn.Embedding.from_pretrained(torch.zeros(len(tokenizer.vocab), 2), freeze=False)
    model = torch.nn.parallel.DistributedDataParallel(scores)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    graph, own_rows = graph_of(shard, tokenizer), [0] * epochs
    for epoch in range(epochs):
        for batch, step_rows in in_step(graph):
            logits = (model(batch["input_ids"]) * batch["attention_mask"][..., None]).sum(dim=1)
            loss = torch.nn.functional.cross_entropy(logits, batch["label"], reduction="sum")
            (loss * RANKS / step_rows).backward()  # RANKS undoes the averaging of the gradients.
            optimizer.step()
            optimizer.zero_grad()
            own_rows[epoch] += len(logits)
    dist.destroy_process_group()
    return {"rows": own_rows, "weights": scores.weight.detach().numpy()}


def train(
    rows: ray.data.Dataset, tokenizer: tp.Tokenizer, address: str, epochs: int = 2
) -> list[dict[str, Any]]:
    shards = rows.streaming_split(RANKS)  # equal=True would drop rows.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    task = ray.remote(num_cpus=0, max_retries=0)(train_rank)  # The CPUs stay free for Ray's readers.
    ranks = [
        task.options(scheduling_strategy="SPREAD" if rank else here).remote(
            rank, shard, tokenizer, address, epochs
        )
        for rank, shard in enumerate(shards)
    ]
    return ray.get(ranks)


if __name__ == "__main__":
    ray.init("auto")
    folder, address = sys.argv[1:]
    tokenizer = tp.load_tokenizer("FacebookAI/roberta-base")
    for rank, result in enumerate(train(ray.data.read_parquet(folder), tokenizer, address)):
        print(f"Rank {rank} read {result['rows']} rows in its epochs.")
