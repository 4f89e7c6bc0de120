"""Each kind of tokenizer beside its peers: columns, threads, and one row a call. Ids are checked equal."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import tokie
import transformers

import textprep as tp
from benchmarks.harness import OURS, PEER_HEADER, compare, print_table
from textprep.base.hub import ModelFiles

ROBERTA, BERT, XLMR = (
    "FacebookAI/roberta-base",
    "google-bert/bert-base-uncased",
    "FacebookAI/xlm-roberta-base",
)
WARM_UP_CALLS = 6  # By then textprep has loaded tokie, even for XLM-R on one thread.
Rows = Iterator[list[str]]


def by_steps(column: pa.Array, tokenizer: tp.Tokenizer, max_length: int) -> pa.Array:
    ids = tp.lookup(tp.truncate(tp.tokenize(column, tokenizer), max_length - 2), tokenizer.vocab)
    return tp.add_tokens(ids, begin=[tokenizer.bos_id], end=[tokenizer.eos_id])


def file_of(model: str) -> str:
    return str(ModelFiles.resolve(model).find("tokenizer.json"))


def reference(model: str) -> Callable[[list[str]], list[list[int]]]:
    """With the rules that transformers builds, which for XLM-R are not quite those of its tokenizer.json."""
    stored = transformers.AutoTokenizer.from_pretrained(model).backend_tokenizer
    stored.no_padding()
    stored.no_truncation()
    return lambda texts: [encoding.ids for encoding in stored.encode_batch_fast(texts)]


def read_column(paths: Sequence[Path], name: str) -> pa.Array:
    return pa.concat_arrays([frame[name] for frame in tp.read_frames(paths)]).cast(pa.large_string())


def as_documents(column: pa.Array) -> pa.Array:
    texts = column.to_pylist()
    return pa.array([" ".join(texts[at : at + 200]) for at in range(0, len(texts), 200)], pa.large_string())


def word_models(model: str, columns: dict[str, pa.Array], rounds: int) -> Rows:
    ours, theirs, fast = tp.load_tokenizer(model), reference(model), tokie.Tokenizer.from_json(file_of(model))
    for number, (name, column) in enumerate(columns.items()):
        texts, work = column.to_pylist(), f"{model.split('/')[-1]}, {name}"
        contenders = {
            OURS: partial(tp.encode, column, ours, max_length=None),
            "`tokenizers`": partial(theirs, texts),
            "tokie's `encode_batch`": partial(fast.encode_batch, texts),
        }
        if not number:  # No cache has seen a word yet, and textprep has still to load tokie.
            yield from compare(f"{work}, the first call", contenders, 1)
            for _ in range(WARM_UP_CALLS):
                contenders[OURS]()
        ids, expected, _ = (run() for run in contenders.values())  # tokie's own ids are not always equal.
        assert ids.to_pylist() == expected
        yield from compare(work, contenders, rounds)


def threads(column: pa.Array, rounds: int) -> Rows:
    ours, count = tp.load_tokenizer(ROBERTA), pa.cpu_count()

    def encode(threads: int) -> pa.Array:
        pa.set_cpu_count(threads)
        try:
            return tp.encode(column, ours, max_length=None)
        finally:
            pa.set_cpu_count(count)

    contenders = {OURS: partial(encode, count), "textprep on one thread": partial(encode, 1)}
    ids, on_one = (run() for run in contenders.values())
    assert ids == on_one
    yield from compare(f"roberta-base, {len(column):,} rows on {count} threads", contenders, 3 * rounds)


def one_row_a_call(model: str, column: pa.Array, rounds: int) -> Rows:
    ours, theirs = tp.load_tokenizer(model), reference(model)
    frames = [column.slice(row, 1) for row in range(1000)]
    lists = [frame.to_pylist() for frame in frames]
    steps: dict[str, Callable[[Any], pa.Array]] = {
        "`encode`": partial(tp.encode, tokenizer=ours),
        "the four steps": partial(by_steps, tokenizer=ours, max_length=512),
    }
    for name, step in steps.items():
        contenders = {
            OURS: lambda step=step: [step(frame) for frame in frames],
            "`tokenizers`": lambda: [theirs(texts) for texts in lists],
        }
        ids, expected = (run() for run in contenders.values())
        assert [frame.to_pylist() for frame in ids] == expected
        yield from compare(f"{model.split('/')[-1]}, 1,000 single rows, {name}", contenders, 3 * rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sst2", type=Path, help="GLUE's SST-2 folder")
    parser.add_argument("--models", nargs="+", default=[BERT, XLMR], help="WordPiece and Unigram models")
    parser.add_argument("--texts", nargs=2, metavar=("FILE", "COLUMN"), help="a column of your own, as well")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    column = read_column([args.sst2 / "train.tsv"], "sentence")
    documents = as_documents(column)
    columns = {f"{len(column):,} short texts": column, f"{len(documents)} long texts": documents}
    if args.texts:
        columns[Path(args.texts[0]).name] = read_column([Path(args.texts[0])], args.texts[1])
    table = [row for model in args.models for row in word_models(model, columns, args.rounds)]
    table += threads(pa.concat_arrays([column] * 4), args.rounds)
    table += one_row_a_call(ROBERTA, column, args.rounds)
    print_table(PEER_HEADER, table)


if __name__ == "__main__":
    main()
