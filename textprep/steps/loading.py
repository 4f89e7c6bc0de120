"""Tokenizers from a hub name, a folder, a tokenizer.json, or a vocabulary and its merges."""

from pathlib import Path
from typing import Any, get_args

from textprep.base.hub import ModelFiles
from textprep.base.storage import StrPath
from textprep.errors import TextprepError
from textprep.steps.lists import check_choice
from textprep.steps.tokenizer import Backend, Tokenizer
from textprep.steps.tokenizer_files import (
    byte_level_bpe,
    config_of,
    definition_in,
    explaining_faults,
    read_if_present,
)
from textprep.steps.vocab import read_text


def load_tokenizer(
    source: StrPath | ModelFiles,
    merges: StrPath | None = None,
    *,
    dictionary: StrPath | None = None,
    control_tokens: bool | None = None,
    backend: Backend = "auto",
) -> Tokenizer:
    """Load a pretrained model's tokenizer from the Hugging Face hub or from files.

    A folder needs `tokenizer.json`, or `vocab.json` and `merges.txt`, or `encoder.json` and `vocab.bpe`, or
    BERT's `vocab.txt`.

    Args:
        source: A name on the hub, such as `"FacebookAI/roberta-base"` or `"name@revision"`; a model's or a
            run's folder; a `tokenizer.json`; or, with `merges`, a byte-level BPE vocabulary such as
            `vocab.json`.
        merges: The merges file that goes with a BPE vocabulary, such as `merges.txt` or `vocab.bpe`.
        dictionary: fairseq's `dict.txt`, which renumbers GPT-2's `encoder.json` with RoBERTa's ids. It needs
            `merges`.
        control_tokens: Whether a control token such as `<pad>` inside a text gets its special id, as in
            transformers, instead of staying ordinary text. `None` means `False`, unless the tokenizer was
            saved with `True`.
        backend: The library that does the work. `"auto"` chooses the fastest for this tokenizer, and
            `"gigatoken"`, `"tokie"` or `"tokenizers"` forces the choice. The ids are the same with each.

    Returns:
        A `Tokenizer`, for `tokenize`, `encode` and `decode`.
    """
    check_choice("backend", backend, get_args(Backend))
    config: dict[str, Any] = {}
    with explaining_faults(source):
        if merges is not None:
            definition = byte_level_bpe(str(source), merges, dictionary)
        elif dictionary is not None:
            raise TextprepError(
                "`dictionary` needs both a vocabulary file and a merges file: load_tokenizer(encoder_json, "
                "vocab_bpe, ...)."
            )
        elif not isinstance(source, ModelFiles) and (path := Path(source).expanduser()).is_file():
            beside = ModelFiles(str(source), path.parent)
            definition = read_text(path)
            if path.name == "tokenizer.json":
                config = config_of(beside)
            else:  # Not the file that the folder's tokenizer class would rebuild.
                config = read_if_present(beside, "tokenizer_config.json")
                config |= {"tokenizer_class": None, "added_tokens_decoder": {}}
        else:
            files = ModelFiles.resolve(source)
            config = config_of(files)
            definition = definition_in(files, config)
        if control_tokens is None:
            control_tokens = bool(config.get("textprep_control_tokens"))
        return Tokenizer(definition, config, control_tokens, backend)
