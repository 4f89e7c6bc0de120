"""torchtext.utils: files that are the user's own, are built from the hub's, or are downloaded once."""

import hashlib
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from textprep.base.download import cache_folder, download
from textprep.base.hub import ModelFiles
from textprep.base.storage import StrPath, atomic_path
from textprep.compat.torchtext._absent import explain_absent
from textprep.compat.torchtext._files import file_name, reading
from textprep.compat.torchtext.vocab import Vocab
from textprep.steps.loading import load_tokenizer
from textprep.steps.vocab import Vocab as ColumnVocab

__all__ = ["get_asset_local_path"]
__getattr__ = explain_absent(__name__)

_GPT2, _ROBERTA = "openai-community/gpt2", "FacebookAI/roberta-base"


def get_asset_local_path(asset_path: StrPath, overwrite: bool = False) -> str:
    """Return a local path as it is, or the path of a cached copy of a URL. `overwrite` renews the copy.

    RoBERTa's encoder, merges and vocabulary are not downloaded from their old addresses. They are built from
    the tokenizers on the Hugging Face hub.
    """
    name = os.fspath(asset_path)
    if not name.startswith(("http://", "https://")):
        return str(Path(name).expanduser())
    # A folder for each URL, since many end in the same name, such as vocab.txt.
    path = cache_folder() / "torchtext" / hashlib.sha256(name.encode()).hexdigest()[:16] / file_name(name)
    with reading(path.name, "Give the path of a copy instead."):
        if path.is_file() and not overwrite:
            return str(path)
        if build := _BUILDERS.get(name):
            with atomic_path(path) as draft:
                build(draft)
        else:
            download(name, path)
    return str(path)


def _gpt2_file(name: str) -> Path:
    files = ModelFiles.resolve(_GPT2)
    if path := files.find(name):
        return path
    raise files.missing_file_error(f"{files} has no {name}.")


def _copy_gpt2_file(name: str, target: Path) -> None:
    shutil.copyfile(_gpt2_file(name), target)


def _save_roberta_vocab(target: Path) -> None:
    """Save RoBERTa's vocabulary as torchtext had it: a token that GPT-2 has is spelt as GPT-2's id."""
    spellings = {token: str(code) for code, token in enumerate(ColumnVocab.load(_gpt2_file("vocab.json")))}
    vocab = Vocab(spellings.get(token, token) for token in load_tokenizer(_ROBERTA).vocab)
    vocab.set_default_index(vocab["<unk>"])
    torch.save(vocab, target)


_OLD_FOLDER = "https://download.pytorch.org/models/text"
_BUILDERS: dict[str, Callable[[Path], None]] = {
    f"{_OLD_FOLDER}/gpt2_bpe_encoder.json": partial(_copy_gpt2_file, "vocab.json"),
    f"{_OLD_FOLDER}/gpt2_bpe_vocab.bpe": partial(_copy_gpt2_file, "merges.txt"),
    f"{_OLD_FOLDER}/roberta.vocab.pt": _save_roberta_vocab,
}
