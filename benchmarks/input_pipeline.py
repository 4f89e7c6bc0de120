"""A team's input pipeline beside datasets, torchdata.nodes and Grain, which needs `pip install grain`.

Gzipped JSON Lines shards of two sources are mixed, tokenized, shuffled and batched by length. Each pass runs
in a new process. Its time includes building the graph and starting the workers, but not the imports.
"""

import argparse
import gzip
import importlib.util
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from benchmarks.harness import OURS, Figures, peak_host_megabytes, print_table

MODEL, MAX_LENGTH, MAX_TOKENS, PAD_ID = "FacebookAI/roberta-base", 256, 4096, 1
WEIGHTS = {"short": 0.8, "long": 0.2}
SHARDS = {"short": 8, "long": 2}
# No peer batches by length, so each sorts pools of rows, which it also tokenizes in one call.
POOL_ROWS, SHUFFLE_ROWS = 1000, 10_000

Row = dict[str, Any]
Pipeline = Callable[[], Iterable[Any]]


def write_shards(folder: Path, sentences: list[str], shard_rows: int, copies: int = 1) -> Path:
    folder.mkdir()
    draw = random.Random(0)
    for source, shards in SHARDS.items():
        for number in range(shards):
            texts = (
                " ".join(draw.choices(sentences, k=4 if source == "long" else 1)) for _ in range(shard_rows)
            )
            lines = "".join(f"{json.dumps({'text': text, 'label': len(text) % 2})}\n" for text in texts)
            packed = gzip.compress(lines.encode(), compresslevel=6)
            for copy in range(copies):
                (folder / f"{source}-{copy}-{number}.jsonl.gz").write_bytes(packed)
    return folder


def shards_of(folder: Path, source: str = "*") -> list[str]:
    return sorted(map(str, folder.glob(f"{source}-*")))


def slow_step(text: str) -> str:
    end = time.thread_time() + 0.001
    while time.thread_time() < end:
        pass
    return text


def ours(folder: Path, workers: int, slow: bool) -> Pipeline:
    import pandas  # noqa: F401 (pyarrow would import it during the pass)

    import textprep as tp
    from textprep import pipes

    tokenizer = tp.load_tokenizer(MODEL)

    def pipeline() -> Iterable[Any]:
        sources = [pipes.FrameSource(shards_of(folder, source)) for source in WEIGHTS]
        frames = pipes.mix(sources, weights=list(WEIGHTS.values()))
        frames = frames.map_frames(clean_frame, workers=workers) if slow else frames
        frames = frames.map(partial(encode_frame, tokenizer=tokenizer))
        return frames.batch_frames(max_tokens=MAX_TOKENS, shuffle=True).to_tensors(PAD_ID)

    return pipeline


def clean_frame(frame: Any) -> Any:
    import textprep as tp

    return tp.assign(frame, text=[slow_step(text) for text in frame["text"].to_pylist()])


def encode_frame(frame: Any, tokenizer: Any) -> Any:
    import textprep as tp

    return tp.assign(frame, input_ids=tp.encode(frame["text"], tokenizer, max_length=MAX_LENGTH))


class PoolToBatches:
    """The work of every peer on one pool of rows."""

    def __init__(self, slow: bool) -> None:
        from textprep.base.hub import ModelFiles

        self.slow = slow
        self.tokenizer = tokenizers.Tokenizer.from_file(str(ModelFiles.resolve(MODEL).find("tokenizer.json")))
        self.tokenizer.enable_truncation(MAX_LENGTH)

    def __call__(self, pool: list[Row] | Row) -> list[Row]:
        columns = pool if isinstance(pool, dict) else {name: [row[name] for row in pool] for name in pool[0]}
        texts = list(map(slow_step, columns["text"])) if self.slow else columns["text"]
        ids = [encoding.ids for encoding in self.tokenizer.encode_batch_fast(texts)]
        order, batches = sorted(range(len(ids)), key=lambda row: -len(ids[row])), []
        while order:
            width = len(ids[order[0]])
            rows, order = order[: MAX_TOKENS // width], order[MAX_TOKENS // width :]
            padded = np.array([ids[row] + [PAD_ID] * (width - len(ids[row])) for row in rows])
            labels = np.array([columns["label"][row] for row in rows])
            batches.append({"input_ids": padded, "attention_mask": padded != PAD_ID, "label": labels})
        random.shuffle(batches)
        return batches


def flattened(pools: Iterable[list[Row]]) -> Iterator[Row]:
    return (batch for batches in pools for batch in batches)


def rows_of(path: str) -> Iterator[Row]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        yield from map(json.loads, lines)


def with_datasets(folder: Path, workers: int, slow: bool) -> Pipeline:
    import datasets
    from torch.utils.data import DataLoader

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    to_batches = PoolToBatches(slow)

    def pipeline() -> Iterable[Any]:
        sources = [
            datasets.load_dataset("json", data_files=shards_of(folder, source), split="train", streaming=True)
            for source in WEIGHTS
        ]
        sources = [
            rows.shuffle(seed=0, buffer_size=SHUFFLE_ROWS, max_buffer_input_shards=1) for rows in sources
        ]
        rows = datasets.interleave_datasets(sources, probabilities=list(WEIGHTS.values()), seed=0)
        return flattened(DataLoader(rows, batch_size=POOL_ROWS, num_workers=workers, collate_fn=to_batches))

    return pipeline


def with_nodes(folder: Path, workers: int, slow: bool) -> Pipeline:
    from torchdata import nodes

    to_batches = PoolToBatches(slow)

    def shuffled_rows(source: str) -> Iterator[Row]:
        paths = shards_of(folder, source)
        rows = (row for path in random.sample(paths, len(paths)) for row in rows_of(path))
        while held := list(islice(rows, SHUFFLE_ROWS)):
            random.shuffle(held)
            yield from held

    def pipeline() -> Iterable[Any]:
        sources = {source: nodes.IterableWrapper(shuffled_rows(source)) for source in WEIGHTS}
        rows = nodes.MultiNodeWeightedSampler(sources, WEIGHTS, nodes.StopCriteria.ALL_DATASETS_EXHAUSTED)
        pools = nodes.Batcher(rows, POOL_ROWS, drop_last=False)
        # tokenizers frees the GIL, so threads suit it. A Python step needs processes.
        method: Any = "process" if slow else "thread"
        return flattened(nodes.Loader(nodes.ParallelMapper(pools, to_batches, workers, method=method)))

    return pipeline


def with_grain(folder: Path, workers: int, slow: bool) -> Pipeline:
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    to_batches = PoolToBatches(slow)

    def pipeline() -> Iterable[Any]:
        # Grain is made for random access, so its guide loads JSON Lines into a source first.
        sources = [[row for path in shards_of(folder, source) for row in rows_of(path)] for source in WEIGHTS]
        shuffled = [grain.MapDataset.source(rows).shuffle(seed=0) for rows in sources]
        mixed = grain.MapDataset.mix(shuffled, weights=list(WEIGHTS.values()))
        rows = mixed.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
        pools = rows.batch(POOL_ROWS, batch_fn=list).map(to_batches)
        return flattened(pools.mp_prefetch(grain.MultiprocessingOptions(num_workers=workers)))

    return pipeline


PIPELINES = {OURS: ours, "datasets": with_datasets, "torchdata.nodes": with_nodes, "Grain": with_grain}
# The best of these counts where there is no slow step. datasets reads in Python, and always gains by workers.
WORKERS = {"datasets": [2], "torchdata.nodes": [0, 2], "Grain": [0, 2]}


def one_pass(name: str, folder: str, workers: int, slow: bool, batches: int | None) -> Figures:
    pipeline = PIPELINES[name](Path(folder), workers, slow)
    start, first, rows = time.perf_counter(), 0.0, 0
    for batch in islice(pipeline(), batches):
        first = first or time.perf_counter() - start
        rows += len(batch["label"])
    return {"speed": rows / (time.perf_counter() - start), "first": first, "MB": peak_host_megabytes()}


def measure(
    name: str, folder: Path, workers: int, *, slow: bool = False, batches: int | None = None
) -> Figures:
    """Run a pass in a new program. A spawned child would spawn its own workers too."""
    arguments = json.dumps([name, str(folder), workers, slow, batches])
    command = [sys.executable, "-m", "benchmarks.input_pipeline", "--pass", arguments]
    figures = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    print(f"{name}, {folder.name}, workers={workers}: {figures}", file=sys.stderr)
    return figures


def reading_speeds(folder: Path) -> list[float]:
    """Return the rows a second of `read_frames` and of `pyarrow.json`, each at the best of three."""
    import pyarrow.json

    import textprep as tp

    def speed(read: Callable[[str], int]) -> float:
        start = time.perf_counter()
        return sum(map(read, shards_of(folder))) / (time.perf_counter() - start)

    readers = [
        lambda path: sum(map(len, tp.read_frames(path))),
        lambda path: len(pyarrow.json.read_json(path)),
    ]
    return [max(speed(read) for _ in range(3)) for read in readers]


def compared(work: str, own: float, others: dict[str, float]) -> list[list[str]]:
    return [
        [work, f"{own:,.0f}", name, f"{speed:,.0f}", f"{own / speed:.2f}×"] for name, speed in others.items()
    ]


def report(sentences: list[str], scale: float, root: Path) -> None:
    peers = [
        name for name in PIPELINES if name != OURS and (name != "Grain" or importlib.util.find_spec("grain"))
    ]
    small = write_shards(root / "small", sentences, int(1600 * scale))
    fast = write_shards(root / "fast", sentences, int(15_000 * scale))
    tenfold = write_shards(root / "tenfold", sentences, int(15_000 * scale), copies=10)
    own = measure(OURS, fast, 1)["speed"]
    others = {name: max(measure(name, fast, workers)["speed"] for workers in WORKERS[name]) for name in peers}
    rows = compared("Mixed, tokenized, shuffled and batched by length", own, others)
    fastest = max(others, key=others.get)
    own = measure(OURS, tenfold, 1)["speed"]
    others = {fastest: measure(fastest, tenfold, WORKERS[fastest][-1])["speed"]}
    rows += compared("The same on ten times the shards", own, others)
    own = measure(OURS, small, 2, slow=True)["speed"]
    others = {f"{OURS}, one worker": measure(OURS, small, 1, slow=True)["speed"]}
    others |= {name: measure(name, small, 2, slow=True)["speed"] for name in peers}
    rows += compared("With a step of 1 ms a row, on two workers", own, others)
    own, arrows = reading_speeds(fast)
    rows += compared("Gzipped JSON Lines to frames", own, {"pyarrow.json": arrows})
    print_table(["Work", "textprep, rows a second", "Peer", "Peer, rows a second", "Speed-up"], rows)

    waits = [measure(OURS, fast, workers, slow=True, batches=1)["first"] for workers in (1, 2)]
    print(f"\nThe first batch, with the slow step: {waits[0]:.1f} s on one worker, {waits[1]:.1f} s on two.")
    before, after = (measure(OURS, folder, 1)["MB"] for folder in (fast, tenfold))
    print(f"Ten times the shards: {after / before:.2f}× the peak memory ({before:,.0f} MB, {after:,.0f} MB).")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--data-dir", type=Path, help="the folder with SST-2's train.tsv")
    which.add_argument("--pass", dest="one_pass", type=json.loads, help=argparse.SUPPRESS)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the number of rows")
    args = parser.parse_args()
    if args.one_pass:
        print(json.dumps(one_pass(*args.one_pass)))
        return
    lines = (args.data_dir / "train.tsv").read_text(encoding="utf-8").splitlines()[1:]
    with tempfile.TemporaryDirectory() as root:
        report([line.split("\t")[0].strip() for line in lines], args.scale, Path(root))


if __name__ == "__main__":
    main()
