"""torchtext.datasets: DataPipes of tuples, from files under `root`/datasets or a verified download."""

import csv
import logging
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from textprep.base.download import download, download_sst2
from textprep.base.storage import StrPath, atomic_path
from textprep.compat.torchdata.datapipes.iter import IterableWrapper  # With TorchData's stages.
from textprep.compat.torchtext._absent import explain_absent
from textprep.compat.torchtext._files import reading

__all__ = ["AG_NEWS", "IMDB", "SST2"]
__getattr__ = explain_absent(__name__)

logger = logging.getLogger(__name__)

_Splits = str | Sequence[str]
_Rows = Iterator[tuple[Any, ...]]

_AG_NEWS_URL = "https://raw.githubusercontent.com/mhjabreel/CharCnn_Keras/master/data/ag_news_csv"
_AG_NEWS_MD5 = {"train": "b1a00f826fdfbd249f79597b59e1dc12", "test": "d52ea96a97a2d943681189a97654912d"}
_IMDB_URL = "https://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz"
_IMDB_MD5 = "7c2ac02c03563afcf9b574c7e56c153a"
_ROW_COUNTS = {
    "SST2": {"train": 67_349, "dev": 872, "test": 1_821},
    "AG_NEWS": {"train": 120_000, "test": 7_600},
    "IMDB": {"train": 25_000, "test": 25_000},
}


def SST2(root: StrPath | None = None, split: _Splits = ("train", "dev", "test")) -> Any:
    """Return a pipe of SST-2's `(text, label)` rows for each split.

    The label is 0 for negative and 1 for positive. The test split has `(text,)` rows.
    """
    return _pipes("SST2", root, split, _sst2_rows, "GLUE's SST-2.zip, or its folder SST-2")


def AG_NEWS(root: StrPath | None = None, split: _Splits = ("train", "test")) -> Any:
    """Return a pipe of AG News's `(label, text)` rows for each split.

    The labels run from 1 to 4. The text is the title and the description.
    """
    return _pipes("AG_NEWS", root, split, _ag_news_rows, "train.csv and test.csv")


def IMDB(root: StrPath | None = None, split: _Splits = ("train", "test")) -> Any:
    """Return a pipe of IMDB's `(label, text)` rows for each split.

    The label is 1 for negative and 2 for positive. The negative reviews come first.
    """
    return _pipes("IMDB", root, split, _imdb_rows, "aclImdb_v1.tar.gz")


def _pipes(name: str, root: StrPath | None, split: _Splits, read: Callable[..., _Rows], files: str) -> Any:
    """Return a pipe for one split's name, or a tuple of pipes for several."""
    splits, row_counts = [split] if isinstance(split, str) else list(split), _ROW_COUNTS[name]
    if not set(splits) <= set(row_counts):
        raise TypeError(f"{name} has the splits {tuple(row_counts)}, got {split!r:.80}.")
    root = Path(torch.hub._get_torch_home(), "text") if root is None else root
    folder = Path(root, "datasets", name).expanduser()
    pipes = []
    for one in splits:
        with reading(f"{name}'s {one} split", f"Put a whole copy of {files} in {folder}, or change `root`."):
            rows = list(read(folder, one))
            if not rows:
                raise ValueError("it has no rows")
        if len(rows) != row_counts[one]:  # Only downloads are verified: the user's files may be a sample.
            logger.warning(
                f"{name}'s {one} split in {folder} has {len(rows):,} rows, not the usual {row_counts[one]:,}."
            )
        # DataLoader(shuffle=True) switches the shuffle on, and its workers each take a shard.
        pipes.append(IterableWrapper(rows, deepcopy=False).shuffle().set_shuffle(False).sharding_filter())
    return pipes[0] if isinstance(split, str) else tuple(pipes)


def _sst2_rows(folder: Path, split: str) -> _Rows:
    name, archive = f"SST-2/{split}.tsv", folder / "SST-2.zip"
    if (folder / name).exists():
        text = (folder / name).read_text(encoding="utf-8-sig")
    else:
        if not archive.exists():
            download_sst2(archive)
        with zipfile.ZipFile(archive) as files:
            text = zipfile.Path(files, name).read_text(encoding="utf-8-sig")
    header, *lines = text.split("\n")
    expected = "index\tsentence" if split == "test" else "sentence\tlabel"
    if header != expected:
        raise ValueError(f"{name} does not begin with the header {expected!r}")
    for number, line in enumerate(filter(None, lines), 1):
        first, *rest = line.split("\t")  # GLUE quotes nothing.
        if len(rest) != 1 or (split != "test" and rest[0] not in ("0", "1")):
            raise ValueError(f"row {number} is not two cells, or its label is not 0 or 1")
        yield (rest[0].strip(),) if split == "test" else (first.strip(), int(rest[0]))


def _ag_news_rows(folder: Path, split: str) -> _Rows:
    path = folder / f"{split}.csv"
    if not path.exists():
        download(f"{_AG_NEWS_URL}/{path.name}", path, md5=_AG_NEWS_MD5[split])
    with path.open(encoding="utf-8-sig", newline="") as file:
        for number, (label, *parts) in enumerate(filter(None, csv.reader(file)), 1):
            if label not in ("1", "2", "3", "4") or not parts:
                raise ValueError(f"row {number} is not a label from 1 to 4 and then text")
            yield int(label), " ".join(parts)


def _imdb_rows(folder: Path, split: str) -> _Rows:
    """Yield the label and text of each review in a split.

    The archive is slow to read, so a file is kept for each class, with a review on each line, as in
    torchtext.
    """
    paths = [folder / "aclImdb_v1" / split / name for name in ("neg", "pos")]
    if missing := [path for path in paths if not path.exists()]:
        archive = folder / "aclImdb_v1.tar.gz"
        if not archive.exists():
            download(_IMDB_URL, archive, md5=_IMDB_MD5)
        reviews: dict[tuple[str, ...], list[bytes]] = {path.parts[-2:]: [] for path in missing}
        with tarfile.open(archive, "r:gz") as files:
            for member in files:
                key = tuple(member.name.split("/")[-3:-1])
                if key in reviews and member.isfile() and (file := files.extractfile(member)):
                    reviews[key].append(b" ".join(file.read().splitlines()))
        if not all(reviews.values()):
            raise ValueError(f"{archive.name} lacks the reviews of a class")
        for path in missing:
            with atomic_path(path) as draft:
                draft.write_bytes(b"\n".join(reviews[path.parts[-2:]]))
    for label, path in enumerate(paths, 1):
        yield from ((label, line) for line in path.read_text(encoding="utf-8").split("\n") if line)
