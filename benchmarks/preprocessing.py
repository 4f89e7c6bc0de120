"""Text to ids, a file to tensor batches, and start-up, beside the peers. Outputs are checked equal."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import awkward
import datasets
import gigatoken
import pyarrow as pa
import tokenizers
import torch
import transformers

import textprep as tp
from benchmarks.harness import OURS, PEER_HEADER, compare, print_table
from benchmarks.tokenizing import as_documents, by_steps, read_column
from examples.torcharrow_sst2 import five_steps, load_encoder_and_vocab
from textprep import pipes
from textprep.base.hub import ModelFiles
from textprep.compat import torcharrow

MODEL, MAX_LENGTH, BATCH_SIZE = "FacebookAI/roberta-base", 256, 32


def reference(max_length: int) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer.from_file(str(ModelFiles.resolve(MODEL).find("tokenizer.json")))
    tokenizer.enable_truncation(max_length)
    return tokenizer


def mapped(dataset: datasets.Dataset, tokenizer: Any) -> datasets.Dataset:
    encode = partial(tokenizer, truncation=True, max_length=MAX_LENGTH, return_attention_mask=False)
    # With a fingerprint of ours, it need not spend time hashing the tokenizer.
    options = {"keep_in_memory": True, "load_from_cache_file": False, "new_fingerprint": "0"}
    return dataset.map(encode, batched=True, input_columns="sentence", remove_columns="sentence", **options)


def whole_column(column: pa.Array, rounds: int) -> list[list[str]]:
    ours, theirs, texts = tp.load_tokenizer(MODEL), reference(MAX_LENGTH), column.to_pylist()
    wrapped = transformers.AutoTokenizer.from_pretrained(MODEL)
    dataset = datasets.Dataset(pa.table({"sentence": column}))
    engine = gigatoken.Tokenizer(ModelFiles.resolve(MODEL).find("tokenizer.json"))
    strings = awkward.to_packed(awkward.Array(texts))  # gigatoken's fastest input for a batch.
    fused = partial(engine.encode_batch_padded, strings, 1, MAX_LENGTH, truncate=True, prefix=[0], suffix=[2])
    contenders = {
        OURS: partial(by_steps, column, ours, MAX_LENGTH),
        "`datasets.map`": partial(mapped, dataset, wrapped),
        "`tokenizers`": lambda: [encoding.ids for encoding in theirs.encode_batch_fast(texts)],
        "gigatoken's fused call": fused,
    }
    ids, by_map, by_tokenizers, (matrix, lengths) = (run() for run in contenders.values())
    by_gigatoken = [row[:length] for row, length in zip(matrix.tolist(), lengths, strict=True)]
    assert ids.to_pylist() == by_map.data["input_ids"].to_pylist() == by_tokenizers == by_gigatoken

    # Cold: tokenizers that are loaded, but whose caches have seen no word.
    fresh = [
        (tp.load_tokenizer(MODEL), transformers.AutoTokenizer.from_pretrained(MODEL)) for _ in range(rounds)
    ]
    for tokenizer, _ in fresh:
        by_steps(pa.array([""]), tokenizer, MAX_LENGTH)
    fresh_ours, fresh_theirs = map(list, zip(*fresh, strict=True))
    cold = {
        OURS: lambda: by_steps(column, fresh_ours.pop(), MAX_LENGTH),
        "`datasets.map`": lambda: mapped(dataset, fresh_theirs.pop()),
    }
    return compare("The column, warm", contenders, rounds) + compare("The column, cold", cold, rounds)


def torcharrow_steps(column: pa.Array, rounds: int) -> list[list[str]]:
    """TorchArrow's five steps, on a frame of our layer. They should take at most twice our four's time."""
    tokenizer, (encoder, vocab) = tp.load_tokenizer(MODEL), load_encoder_and_vocab()

    def on_a_frame() -> torcharrow.Column:
        frame = torcharrow.dataframe({"text": column})
        frame["ids"] = five_steps(frame["text"], encoder, vocab)
        return frame["ids"]

    contenders = {
        OURS: partial(by_steps, column, tokenizer, MAX_LENGTH),
        "`compat.torcharrow`'s five steps": on_a_frame,
    }
    ids, by_layer = (run().to_pylist() for run in contenders.values())
    assert ids == by_layer
    return compare("The column, warm", contenders, rounds)


def other_sizes(column: pa.Array, rounds: int) -> list[list[str]]:
    ours, documents = tp.load_tokenizer(MODEL), as_documents(column)
    table = []
    for work, frames in [
        (f"{len(documents)} long documents, uncut", [documents]),
        *(
            (f"200 frames of {rows}", [column.slice(n * rows, rows) for n in range(200)])
            for rows in (256, 16)
        ),
    ]:
        theirs, lists = reference(10**6), [frame.to_pylist() for frame in frames]
        contenders = {
            OURS: lambda frames=frames: [by_steps(frame, ours, 10**6) for frame in frames],
            "`tokenizers`": lambda t=theirs, lists=lists: [
                [e.ids for e in t.encode_batch_fast(rows)] for rows in lists
            ],
        }
        ids, expected = (run() for run in contenders.values())
        assert [frame.to_pylist() for frame in ids] == expected
        table += compare(work, contenders, rounds)
    return table


def file_to_batches(path: Path, rounds: int) -> list[list[str]]:
    ours, theirs = tp.load_tokenizer(MODEL), transformers.AutoTokenizer.from_pretrained(MODEL)

    def preprocess(frame: pa.RecordBatch) -> pa.RecordBatch:
        return tp.assign(
            frame, input_ids=by_steps(frame["sentence"], ours, MAX_LENGTH), label=frame["label"].cast("int64")
        )

    def graph() -> Iterator[Any]:
        rows = pipes.FrameSource(path).map(preprocess)
        yield from rows.batch_frames(BATCH_SIZE, shuffle=True).to_tensors(1)

    def loader() -> Iterator[Any]:
        with tempfile.TemporaryDirectory() as cache:
            rows = datasets.Dataset.from_csv(str(path), cache_dir=cache, sep="\t", quoting=3, na_filter=False)
            collate = transformers.DataCollatorWithPadding(theirs)
            yield from torch.utils.data.DataLoader(
                mapped(rows, theirs), BATCH_SIZE, shuffle=True, collate_fn=collate
            )

    def count(batches: Callable[[], Iterator[Any]]) -> int:
        """Like a training loop, it keeps no batch. Keeping them all would time the garbage collector."""
        return sum(1 for _ in batches())

    def rows_of(batches: Iterator[Any], label: str) -> list[tuple[list[int], int]]:
        return sorted(
            (ids[mask.bool()].tolist(), int(answer))
            for batch in batches
            for ids, mask, answer in zip(
                batch["input_ids"], batch["attention_mask"], batch[label], strict=True
            )
        )

    assert rows_of(graph(), "label") == rows_of(loader(), "labels")
    return compare(
        "The file to shuffled batches of 32",
        {OURS: partial(count, graph), "`datasets`, collator, DataLoader": partial(count, loader)},
        rounds,
    )


def start_up(rounds: int) -> list[list[str]]:
    def python(*arguments: str) -> Callable[[], Any]:
        return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)

    peer = {"`import datasets`": python("-c", "import datasets")}
    return [
        *compare("`import textprep`", {OURS: python("-c", "import textprep"), **peer}, rounds),
        *compare(
            "`textprep train --help`", {OURS: python("-m", "textprep", "train", "--help"), **peer}, rounds
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sst2", type=Path, help="GLUE's SST-2 folder")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only-torcharrow", action="store_true", help="measure only that layer's row")
    args = parser.parse_args()
    datasets.disable_progress_bars()
    path = args.sst2 / "train.tsv"
    column = read_column([path], "sentence")
    table = torcharrow_steps(column, args.rounds)
    if not args.only_torcharrow:
        table += whole_column(column, args.rounds) + other_sizes(column, args.rounds)
        table += file_to_batches(path, args.rounds) + start_up(args.rounds)
    print_table(PEER_HEADER, table)


if __name__ == "__main__":
    main()
