"""Train a tagger of people and places: a label for each word, on an encoder that gives every token."""

import argparse
import random

import pyarrow as pa
import torch
from torch import nn

import textprep as tp
from textprep import pipes

TAGS = tp.Vocab(["O", "PERSON", "PLACE"])
# Model-written. The dev rows have names of their own, so the tagger cannot have learnt those by heart.
PATTERNS = [
    "PERSON flew to PLACE on Monday",
    "the train from PLACE was late , said PERSON",
    "we asked PERSON about the weather in PLACE",
    "PERSON wrote to PERSON",
    "nobody in PLACE had heard of it",
]
NAMES = {
    "PERSON": ["Ann", "Kwame", "Yuki", "Priyanka", "Olaf", "Mateo", "Zadie", "Ibrahim", "Chen", "Svetlana"],
    "PLACE": [
        "Oslo",
        "Nairobi",
        "Lima",
        "Kyoto",
        "Ljubljana",
        "Perth",
        "Quebec",
        "Hanoi",
        "Tbilisi",
        "Leeds",
    ],
}


def made_up_rows(count: int, names: slice) -> pa.Table:
    generator = random.Random(0)
    patterns = [generator.choice(PATTERNS).split() for _ in range(count)]
    words = [
        [generator.choice(NAMES[word][names]) if word in NAMES else word for word in row] for row in patterns
    ]
    tags = [[word if word in NAMES else "O" for word in row] for row in patterns]
    return pa.table({"words": words, "tags": tags})


def main(args: argparse.Namespace) -> None:
    tokenizer = tp.load_tokenizer(args.model)

    def preprocess(frame: pa.RecordBatch) -> pa.RecordBatch:
        encoded = tp.encode_words(frame["words"], tokenizer, "model", labels=tp.lookup(frame["tags"], TAGS))
        return tp.assign(frame, input_ids=encoded.ids, labels=encoded.labels)

    train, dev = (
        pipes.FrameSource(rows).map(preprocess).batch_frames(16, shuffle=True).to_tensors(tokenizer.pad_id)
        for rows in (made_up_rows(160, slice(7)), made_up_rows(64, slice(7, None)))
    )
    torch.manual_seed(0)
    encoder = tp.load_encoder(args.model, pooling=None)
    head = nn.Linear(encoder.width, len(TAGS))
    optimizer = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], args.learning_rate)

    def scored(batch: pipes.Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the logits and the label of each word. Other tokens and the padding have the label -100."""
        is_word = batch["labels"] != -100
        return head(encoder(batch["input_ids"], batch["attention_mask"])[is_word]), batch["labels"][is_word]

    for epoch in range(args.num_epochs):
        pipes.set_epoch(train, epoch)
        encoder.train()
        for batch in train:
            nn.functional.cross_entropy(*scored(batch)).backward()
            optimizer.step()
            optimizer.zero_grad()

        encoder.eval()
        with torch.no_grad():
            logits, labels = map(torch.cat, zip(*map(scored, dev), strict=True))
        right, is_name = (logits.argmax(1) == labels).float(), labels != TAGS["O"]
        print(f"Epoch {epoch + 1}: {right.mean():.1%} of words right, {right[is_name].mean():.1%} of names")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name on the hub, or a folder"
    )
    parser.add_argument("--num-epochs", type=int, default=3)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    main(parser.parse_args())
