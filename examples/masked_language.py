"""Go on with a model's masked-language training on your own texts, in packed rows. It needs transformers."""

import argparse
from collections.abc import Iterator
from itertools import count, islice

import numpy as np
import pyarrow as pa
import torch
from transformers import AutoModelForMaskedLM

import textprep as tp
from textprep import pipes


def main(args: argparse.Namespace) -> None:
    tokenizer = tp.load_tokenizer(args.model)

    def packed(frame: pa.RecordBatch) -> pa.RecordBatch:
        # As in RoBERTa's own training, the texts in a row see each other, so `positions` is not used.
        ids = tp.encode(frame[args.text_column], tokenizer, max_length=None)
        return pa.record_batch({"input_ids": tp.pack(ids, args.length).ids})

    def masked(frame: pa.RecordBatch, rng: np.random.Generator) -> pa.RecordBatch:
        ids, labels = tp.mask_tokens(frame["input_ids"], tokenizer, rng)
        return tp.assign(frame, input_ids=ids, labels=labels)

    rows = pipes.FrameSource(args.texts).map_frames(packed).map_random(masked, seed=0)
    graph = rows.batch_frames(args.batch_size, shuffle=True).to_tensors(tokenizer.pad_id)

    def batches() -> Iterator[pipes.Batch]:
        for epoch in count():
            pipes.set_epoch(graph, epoch)  # Each epoch has new masks.
            yield from graph

    torch.manual_seed(0)
    model = AutoModelForMaskedLM.from_pretrained(args.model).to(args.device).train()
    optimizer = torch.optim.AdamW(model.parameters(), args.learning_rate)
    for step, batch in enumerate(islice(batches(), args.max_steps), 1):
        batch = batch.to(args.device)
        if (batch["labels"] == -100).all():  # A short last row may have no chosen token, and so no loss.
            continue
        loss = model(batch["input_ids"], batch["attention_mask"], labels=batch["labels"]).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"Step {step}: loss {loss.item():.3f}")
    if args.out:
        tokenizer.save(args.out)
        model.save_pretrained(args.out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", help="a file with a column of texts")
    parser.add_argument("--text-column", default="text")
    parser.add_argument("--model", default="FacebookAI/roberta-base", help="a name on the hub, or a folder")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--length", type=int, default=128, help="the tokens in a packed row")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--max-steps", type=int, default=20)
    parser.add_argument("--learning-rate", type=float, default=5e-5)
    parser.add_argument(
        "--out", help="a new folder for the model, which `textprep train --model` can start from"
    )
    main(parser.parse_args())
