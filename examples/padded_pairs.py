"""Batch sentence pairs under a token budget, for a plain padded PyTorch model.

The task is to tell whether a sentence and a fragment belong together, on the bundled model-written sample.
"""

from functools import partial
from importlib.resources import files

import pyarrow as pa
import torch
from torch import nn

import textprep as tp
from textprep import pipes


def make_pairs() -> pa.Table:
    [frame] = tp.read_frames(str(files("textprep.sst2") / "sample.tsv"))
    texts = frame["sentence"].to_pylist()
    endings = [" ".join(text.split()[len(text.split()) // 2 :]) for text in texts]
    mismatches = endings[1:] + endings[:1]
    labels = [1] * len(texts) + [0] * len(texts)
    return pa.table({"source": texts * 2, "target": endings + mismatches, "label": labels})


def preprocess(frame: pa.RecordBatch, tokenizer: tp.Tokenizer) -> pa.RecordBatch:
    return tp.assign(frame, **{name: tp.encode(frame[name], tokenizer) for name in ("source", "target")})


class Matcher(nn.Module):
    def __init__(self, vocab_size: int, width: int = 32) -> None:
        super().__init__()
        self.words, self.out = nn.Embedding(vocab_size, width), nn.Linear(width, 2)

    def forward(self, batch: pipes.Batch) -> torch.Tensor:
        source, target = (self.mean(batch[name], batch[f"{name}_mask"]) for name in ("source", "target"))
        return self.out(source * target)

    def mean(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return (self.words(ids) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def main() -> None:
    torch.manual_seed(0)
    tokenizer = tp.load_tokenizer("FacebookAI/roberta-base")
    graph = (
        pipes.FrameSource(make_pairs())
        .map(partial(preprocess, tokenizer=tokenizer))
        .cache_frames()
        # Each column is padded on its own, and neither passes 1,024 tokens in a batch.
        .batch_frames(max_tokens=1024, by=["source", "target"], max_length={"source": 128}, shuffle=True)
        .to_tensors(tokenizer.pad_id)
    )
    model = Matcher(len(tokenizer.vocab))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for epoch in range(5):
        pipes.set_epoch(graph, epoch)
        total = rows = 0
        for batch in graph:
            # Summed, so that a row counts the same in a large batch as in a small one.
            loss = nn.functional.cross_entropy(model(batch), batch["label"], reduction="sum")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total, rows = total + loss.item(), rows + len(batch["label"])
        print(f"epoch {epoch}: loss {total / rows:.3f}, {rows} rows")


if __name__ == "__main__":
    main()
