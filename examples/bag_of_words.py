"""Train a sentiment classifier on SST-2's words and word pairs: in seconds, with no pretrained model."""

import argparse
from functools import partial

import pyarrow as pa
import torch

import textprep as tp
from textprep import pipes
from textprep.sst2 import LABELS, load_sst2

PAD_ID = 0


def words_and_pairs(texts: pa.Array) -> pa.Array:
    return tp.ngrams(tp.tokenize(texts, "basic_english"), 2)


def preprocess(frame: pa.RecordBatch, vocab: tp.Vocab) -> pa.RecordBatch:
    return tp.assign(frame, input_ids=tp.lookup(words_and_pairs(frame["text"]), vocab))


def train(table: pa.Table, vocab: tp.Vocab, *, epochs: int) -> torch.nn.Module:
    """Logistic regression: each token adds a score of its own to each class."""
    model = torch.nn.EmbeddingBag(len(vocab), len(LABELS), mode="sum", padding_idx=PAD_ID)
    torch.nn.init.zeros_(model.weight)
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.1)
    frames = pipes.FrameSource(table).map(partial(preprocess, vocab=vocab)).cache_frames()
    batches = frames.batch_frames(256, shuffle=True).to_tensors(PAD_ID)
    for epoch in range(epochs):
        pipes.set_epoch(batches, epoch)
        for batch in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch["input_ids"]), batch["label"]).backward()
            optimizer.step()
    return model


def accuracy(model: torch.nn.Module, table: pa.Table, vocab: tp.Vocab) -> float:
    ids, _ = tp.pad(preprocess(table, vocab)["input_ids"], PAD_ID)
    predictions = model(torch.from_numpy(ids)).argmax(dim=1)
    return float((predictions.numpy() == table["label"].to_numpy()).mean())


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", help="a folder that holds SST-2 (default: download it)")
    parser.add_argument("--allow-sample", action="store_true", help="if the download fails, use a sample")
    parser.add_argument("--num-epochs", type=int, default=3)
    options = parser.parse_args(arguments)
    try:
        data = load_sst2(options.data_dir, allow_sample=options.allow_sample)
    except tp.TextprepError as error:
        parser.error(str(error))

    tokens = (words_and_pairs(frame["text"]) for frame in data.train.to_batches())
    vocab = tp.build_vocab(tokens, min_frequency=2, specials=["<pad>", "<unk>"], default="<unk>")
    model = train(data.train, vocab, epochs=options.num_epochs)
    print(f"{len(data.train):,} training rows, {len(vocab):,} words and pairs")
    print(f"Dev accuracy on {data.name}: {accuracy(model, data.dev, vocab):.1%}")


if __name__ == "__main__":
    main()
