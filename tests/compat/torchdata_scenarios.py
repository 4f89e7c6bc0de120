"""Calls on inputs of ours, to be answered by the real torchdata 0.9 and by textprep.compat.torchdata.

Each scenario takes the module `datapipes.iter` and a folder of files, and yields its answers.
"""

import csv
import io
import pickle
import random
import warnings
from operator import itemgetter
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from tests.compat.scenarios import attempt, tarred, write, zipped

MEMBERS = {"in/a.csv": "x,1\ny,2\n", "in/deep/../b.csv": "é,3\n", "empty.csv": ""}
FILES = {
    "rows.csv": 'text,label\r\n"Tea, ""hot""",1\n\n"two\r\nlines",0\ncafé \u2028,1,extra\nshort',
    "pairs.tsv": 'Go.\tGeh.\tCC\n"Hi" there\tHallo\tCC\n',
    "latin.csv": b"caf\xe9,1\n",
    "value.json": '{"text": "café", "scores": [1.5, null]}',
    "files.zip": zipped({"in/": "", **MEMBERS}),
    "files.tar.gz": tarred(MEMBERS),
    "nested.zip": zipped({"inner.tar.gz": tarred(MEMBERS)}),
}
_rng = random.Random(0)
WORDS = ["abcdefghijklmnopqrstuvwxyz"[row % 26] * _rng.randint(0, 9) for row in range(45)]
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def answers(name, module, folder):
    write(folder, FILES)
    with warnings.catch_warnings(action="ignore"):
        return [plain(answer, folder) for answer in SCENARIOS[name](module, folder)]


def plain(value, folder):
    """Convert an answer to JSON that still tells tuples from lists and bytes from text."""
    if isinstance(value, str) and value.startswith(str(folder)):
        return Path(value).relative_to(folder).as_posix()
    if isinstance(value, bytes):
        return {"bytes": value.decode("latin-1")}
    if isinstance(value, dict):
        return {str(key): plain(item, folder) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [plain(item, folder) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    return value


def opened(dp, folder, *names, mode="b"):
    paths = dp.IterableWrapper([str(folder / name) for name in names])
    return dp.FileOpener(paths, mode=mode, encoding=None if mode == "b" else "utf-8")


def read(make, *arguments, **options):
    """Return the rows of a new pipe, or the error that making or reading it raises."""
    return attempt(lambda: list(make(*arguments, **options)))


def unsized(pipe):
    return pipe.filter(bool)


def by_length(bucket):
    return sorted(bucket, key=len)


class OneWay(io.BytesIO):
    def seekable(self):
        return False

    def seek(self, *arguments):
        raise OSError


@scenario
def readlines(dp, folder):
    for mode in "bt":
        files = opened(dp, folder, "rows.csv", "pairs.tsv", mode=mode)
        yield list(files.readlines())
        yield list(files.readlines(skip_lines=3, strip_newline=False, decode=True, return_path=False))
    latin = opened(dp, folder, "latin.csv")
    for options in [
        {"errors": "ignore"},
        {"encoding": "latin-1"},
        {"errors": "replace"},
        {"errors": "strict"},
    ]:
        yield read(dp.LineReader, latin, decode=True, **options)
    yield read(latin.readlines, skip_lines=-1), read(latin.readlines, typo=1), attempt(len, latin.readlines())


@scenario
def parse_csv(dp, folder):
    for mode in "bt":
        files = opened(dp, folder, "rows.csv", "pairs.tsv", mode=mode)
        yield list(files.parse_csv())
        yield list(files.parse_csv(skip_lines=1, as_tuple=True, return_path=True))
        yield list(files.parse_csv_as_dict())
    pairs = opened(dp, folder, "pairs.tsv")
    yield list(dp.CSVParser(pairs, delimiter="\t"))
    yield list(pairs.parse_csv(delimiter="\t", quoting=csv.QUOTE_NONE))
    yield list(dp.CSVDictParser(pairs, delimiter="\t", fieldnames=["en"], restkey="rest", return_path=True))
    yield list(opened(dp, folder, "latin.csv").parse_csv(encoding="latin-1"))
    yield read(pairs.parse_csv, decode=False), read(pairs.parse_csv, typo=1)


@scenario
def parse_json_files(dp, folder):
    for mode in "bt":
        yield list(opened(dp, folder, "value.json", mode=mode).parse_json_files())
    yield list(dp.JsonParser(opened(dp, folder, "value.json"), parse_float=str))
    yield read(opened(dp, folder, "rows.csv").parse_json_files)


@scenario
def archives(dp, folder):
    for name, load in [("files.zip", dp.ZipArchiveLoader), ("files.tar.gz", dp.TarArchiveLoader)]:
        files = opened(dp, folder, name, name)
        yield list(load(files).parse_csv(return_path=True))
        yield [(path, file.read()) for path, file in list(load(files))]  # After the pass has ended.
        yield attempt(len, load(files)), len(load(files, length=6))
        yield read(load, dp.IterableWrapper([name])), read(load, opened(dp, folder, "rows.csv"))
    yield list(opened(dp, folder, "nested.zip").load_from_zip().load_from_tar(mode="r:gz").readlines())
    stream = torch.utils.data.datapipes.utils.common.StreamWrapper(OneWay(FILES["files.tar.gz"]))
    yield list(dp.IterableWrapper([("one-way", stream)], deepcopy=False).load_from_tar().parse_csv())


@scenario
def flatmap_and_map_batches(dp, folder):
    rows = dp.IterableWrapper([("a b", 1), ("", 2), ("c", 0)])
    yield list(rows.flatmap()), list(rows.flatmap(reversed)), list(rows.flatmap(str.split, input_col=0))
    yield list(rows.flatmap(input_col=0)), list(rows.flatmap(input_col=[1, 0]))
    yield list(dp.FlatMapper(rows, lambda count, text: [text] * count, [1, 0]))
    for input_col in [None, 0, [1, 0], (1,)]:
        yield list(rows.map_batches(lambda batch: [type(batch).__name__, batch], 2, input_col))
    yield read(dp.BatchMapper, rows, list, 0)
    yield attempt(len, rows.flatmap()), attempt(len, rows.map_batches(list, batch_size=2))


@scenario
def header(dp, folder):
    rows = dp.IterableWrapper(range(1, 13))
    for source in [rows, unsized(rows)]:
        for pipe in [source.header(), source.header(0), source.header(limit=20), dp.Header(source, None)]:
            yield list(pipe), attempt(len, pipe)


@scenario
def in_memory_cache(dp, folder):
    seen = []
    for size in [None, 1]:
        source = unsized(dp.IterableWrapper([1, 2, 3]).map(lambda row: seen.append(row) or row))
        cached = source.in_memory_cache(size=size)
        yield next(iter(cached)), attempt(len, cached)  # Half a pass is not kept.
        yield list(cached), list(cached), len(cached), list(seen)
    too_small = dp.InMemoryCacheHolder(dp.IterableWrapper([1, 2, 3]), size=0)
    yield list(too_small), list(too_small), len(too_small)


@scenario
def random_split(dp, folder):
    rows = dp.IterableWrapper(range(30))
    for seed, weights in enumerate([[0.8, 0.2], [20, 7, 3], [1, 1, 1, 1], [0.33, 0.01, 0.66], [1, 0]]):
        splits = rows.random_split(dict(enumerate(weights)), seed)
        yield [list(split) for split in splits], [attempt(len, split) for split in splits], list(splits[0])
    halves = {"train": 0.5, "dev": 0.5}
    train, dev = dp.RandomSplitter(unsized(rows), weights=halves, seed=0, total_length=29)
    yield list(train.override_seed(5)), list(dev)
    yield list(rows.random_split(halves, seed=1, target="dev"))
    yield attempt(rows.random_split, halves, 0, target="test"), attempt(unsized(rows).random_split, halves, 0)


@scenario
def bucketbatch(dp, folder):
    words = dp.IterableWrapper(WORDS)
    for sort_key in [None, by_length]:
        for bucket_num, in_batch in [(1, True), (1, False), (2, True), (2, False)]:
            pipe = words.bucketbatch(4, not in_batch, 3, bucket_num, sort_key, in_batch)
            torch.manual_seed(0)
            yield list(pipe), list(pipe)[:1]
            yield list(DataLoader(pipe, batch_size=None))[:2]
            yield list(DataLoader(pipe, batch_size=None, shuffle=False))[:2]
    yield read(dp.BucketBatcher, words, batch_size=0), read(words.bucketbatch, 2, batch_num=0)


@scenario
def max_token_bucketize(dp, folder):
    words = dp.IterableWrapper(WORDS)
    for include_padding in [False, True]:
        for options in [{}, {"buffer_size": 5}, {"buffer_size": 1}, {"min_len": 2, "max_len": 6}]:
            yield list(words.max_token_bucketize(16, include_padding=include_padding, **options))
    dicts = words.map(lambda word: {"length": len(word)})
    yield list(dp.MaxTokenBucketizer(dicts, max_token_count=4, max_len=4, len_fn=itemgetter("length")))
    for options in [{"min_len": -1}, {"min_len": 9}, {"max_len": 9}, {"buffer_size": 0}]:
        yield attempt(words.max_token_bucketize, 8, **options)


@scenario
def rows2columnar(dp, folder):
    batches = opened(dp, folder, "pairs.tsv").parse_csv(delimiter="\t").batch(2)
    yield list(dp.Rows2Columnar(batches, column_names=["en", "de", "source"]))
    yield len(dp.IterableWrapper([{"a": 1}] * 3).batch(2).rows2columnar())


@scenario
def a_pickled_graph(dp, folder):
    rows = opened(dp, folder, "files.zip").load_from_zip().parse_csv().flatmap().in_memory_cache().header(5)
    pipe = rows.random_split({"a": 4, "b": 1}, 0, 5, "a").map_batches(sorted, 3).max_token_bucketize(2)
    torch.manual_seed(0)
    yield list(pickle.loads(pickle.dumps(pipe.bucketbatch(2, sort_key=by_length))))
