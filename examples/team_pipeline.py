"""A whole input pipeline: two sources mixed, a dev split, a slow step in workers, word dropout and resuming.

python examples/team_pipeline.py

It writes a few compressed shards of model-written reviews, and trains a bag of words on them.
"""

import gzip
import html
import json
import random
import re
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

import textprep as tp
from textprep import pipes

WORDS = [["dull", "slow", "flat", "tired"], ["warm", "witty", "fresh", "moving"]]
FILLER = ["the", "film", "plot", "cast", "is", "very", "quite", "and", "at", "times"]


def write_shards(folder: Path, name: str, shards: int) -> str:
    draw = random.Random(name)
    for number in range(shards):
        with gzip.open(folder / f"{name}-{number}.jsonl.gz", "wt") as file:
            for label in draw.choices([0, 1], k=500):
                words = [*draw.choices(FILLER, k=draw.randint(2, 20)), *draw.choices(WORDS[label], k=2)]
                print(json.dumps({"text": f"<p>{' '.join(words)}</p>", "label": label}), file=file)
    return str(folder / f"{name}-*.jsonl.gz")


def clean(frame: pa.RecordBatch) -> pa.RecordBatch:
    """Stand for any slow Python code that works row by row."""
    texts = frame["text"].to_pylist()
    return tp.assign(frame, text=[text and html.unescape(re.sub("<.*?>", "", text)) for text in texts])


def drop_words(frame: pa.RecordBatch, rng: np.random.Generator) -> pa.RecordBatch:
    def shorten(text: str) -> str:
        return " ".join(word for word in text.split() if rng.random() > 0.1)

    return tp.assign(frame, text=[text and shorten(text) for text in frame["text"].to_pylist()])


def add_ids(frame: pa.RecordBatch, tokenizer: tp.Tokenizer) -> pa.RecordBatch:
    return tp.assign(frame, input_ids=tp.encode(frame["text"], tokenizer))


def main(folder: Path) -> None:
    tokenizer = tp.load_tokenizer("FacebookAI/roberta-base")
    encode = partial(add_ids, tokenizer=tokenizer)

    # The split is by the text's hash, so a text that both sources have is on the same side in both.
    web, _ = pipes.FrameSource(write_shards(folder, "web", shards=6)).split_rows(0.1)
    own, dev = pipes.FrameSource(write_shards(folder, "own", shards=2)).split_rows(0.1)
    rows = pipes.mix([web, own], weights=[0.7, 0.3]).map_frames(clean, workers=2).map_random(drop_words)
    train = rows.map(encode).batch_frames(max_tokens=1024, shuffle=True).to_tensors(tokenizer.pad_id)
    dev = dev.map(clean).map(encode).cache_frames().batch_frames(256).to_tensors(tokenizer.pad_id)

    scores = torch.nn.Embedding.from_pretrained(torch.zeros(len(tokenizer.vocab), 2), freeze=False)
    optimizer = torch.optim.SGD(scores.parameters(), lr=0.2)

    def logits(batch: pipes.Batch) -> torch.Tensor:
        return (scores(batch["input_ids"]) * batch["attention_mask"][..., None]).sum(dim=1)

    # The job is stopped after every 50 steps, and goes on from the cursor that a checkpoint would hold.
    checkpoint = json.dumps(pipes.Cursor(epoch=0))
    for _ in range(2):
        pipes.seek(train, json.loads(checkpoint))
        for batch in islice(train, 50):
            torch.nn.functional.cross_entropy(logits(batch), batch["label"]).backward()
            optimizer.step()
            optimizer.zero_grad()
            checkpoint = json.dumps(batch.cursor)
        right = torch.cat([logits(batch).argmax(dim=1) == batch["label"] for batch in dev])
        print(f"Step {pipes.Cursor(*json.loads(checkpoint)).step}: dev accuracy {right.float().mean():.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
