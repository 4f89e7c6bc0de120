"""Reads a tokenizer's definition and settings from its files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tokenizers

from textprep.base.hub import ModelFiles, read_object
from textprep.base.storage import StrPath
from textprep.errors import TextprepError
from textprep.steps.rules import class_of
from textprep.steps.vocab import Vocab, read_text

# In a model's tokenizer_config.json: how many of the first normalizers stand for the model's text steps.
FOLDED_NORMALIZERS = "textprep_folded_normalizers"
_VOCAB_AND_MERGES = [("vocab.json", "merges.txt"), ("encoder.json", "vocab.bpe")]
_SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "<|endoftext|>"]


def config_of(files: ModelFiles) -> dict[str, Any]:
    """Read tokenizer_config.json, and add what transformers takes from the files beside it."""
    config = read_if_present(files, "tokenizer_config.json")
    if "textprep_control_tokens" in config:
        return config
    if not config.get("tokenizer_class"):
        model = read_if_present(files, "config.json")
        config["tokenizer_class"] = model.get("tokenizer_class") or model.get("model_type")
    if "added_tokens_decoder" not in config:
        config |= read_if_present(files, "special_tokens_map.json")
        config["added_tokens.json"] = read_if_present(files, "added_tokens.json")
    return config


def read_if_present(files: ModelFiles, name: str) -> dict[str, Any]:
    path = files.find(name)
    return read_object(path) if path else {}


def definition_in(files: ModelFiles, config: dict[str, Any]) -> str:
    if path := files.find("tokenizer.json"):
        # Without the record of the steps, textprep cannot apply them itself, so they stay in the tokenizer.
        if config.get(FOLDED_NORMALIZERS) and files.find("textprep.json"):
            return _without_first_normalizers(read_object(path), config[FOLDED_NORMALIZERS])
        return read_text(path)
    for vocab_name, merges_name in _VOCAB_AND_MERGES:
        if (vocab := files.find(vocab_name)) and (merges := files.find(merges_name)):
            # A vocab.json already has the model's ids, even beside the dict.txt that it was made from.
            dictionary = files.find("dict.txt") if vocab_name == "encoder.json" else None
            return byte_level_bpe(vocab, merges, dictionary)
    config["tokenizer_class"] = config.get("tokenizer_class") or "BertTokenizer"
    if class_of(config) in ("bert", "mpnet") and (path := files.find("vocab.txt")):
        lines = read_text(path).removesuffix("\n").split("\n")
        ids = {line.rstrip(): code for code, line in enumerate(lines)}
        return tokenizers.Tokenizer(tokenizers.models.WordPiece(ids)).to_str()
    raise files.missing_file_error(
        f"{files} holds neither tokenizer.json, nor vocab.json with merges.txt, nor BERT's vocab.txt. To "
        "write a tokenizer.json, use transformers' AutoTokenizer.from_pretrained(...).save_pretrained(...)."
    )


def _without_first_normalizers(definition: dict[str, Any], count: int) -> str:
    own = definition["normalizer"]["normalizers"][count:]
    normalizer = {"type": "Sequence", "normalizers": own} if own[1:] else next(iter(own), None)
    return json.dumps(definition | {"normalizer": normalizer})


def byte_level_bpe(vocab_path: StrPath, merges_path: StrPath, dictionary_path: StrPath | None) -> str:
    vocab = Vocab.load(vocab_path)
    if dictionary_path is not None:
        vocab = _in_fairseq_order(vocab, dictionary_path)
    ids = {token: code for code, token in enumerate(vocab)}
    return byte_level_definition(ids, _read_merges(merges_path, ids))


def byte_level_definition(ids: dict[str, int], merges: list[tuple[str, str]]) -> str:
    """Return a tokenizer.json with GPT-2's rules, and with RoBERTa's special tokens where `ids` has them."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens([token for token in _SPECIAL_TOKENS if token in ids])
    if "<s>" in ids and "</s>" in ids:
        tokenizer.post_processor = tokenizers.processors.RobertaProcessing(
            ("</s>", ids["</s>"]), ("<s>", ids["<s>"]), add_prefix_space=False
        )
    return tokenizer.to_str()


def _in_fairseq_order(encoder: Vocab, path: StrPath) -> Vocab:
    """Renumber the encoder's tokens as fairseq does, in the order of its dict.txt.

    Each line of dict.txt holds an id of the encoder, or a filler word, and then its count.
    """
    unlisted = {str(code): token for code, token in enumerate(encoder)}
    symbols = [line.split()[0] for line in read_text(path).split("\n") if line.strip()]
    tokens = [unlisted.pop(symbol, symbol) for symbol in symbols]
    if missing := [token for token in unlisted.values() if token not in _SPECIAL_TOKENS]:
        raise TextprepError(
            f"{path} does not list the ids of {len(missing):,} tokens, such as {missing[0]!r}. "
            "Give the dict.txt that came with this encoder.json."
        )
    return Vocab(["<s>", "<pad>", "</s>", "<unk>", *tokens, "<mask>"])


def _read_merges(path: StrPath, ids: dict[str, int]) -> list[tuple[str, str]]:
    merges = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        # Only the first line can be a header: "# #" is a real merge.
        if not line or (number == 1 and line.startswith("#version")):
            continue
        left, _, right = line.partition(" ")
        if not all(token in ids for token in (left, right, left + right)):
            raise TextprepError(
                f"{path}, line {number}: {line[:80]!r} is not a merge of two tokens of the vocabulary. "
                "Check that the two files belong together."
            )
        merges.append((left, right))
    return merges


@contextmanager
def explaining_faults(source: object) -> Iterator[None]:
    try:
        yield
    except TextprepError:
        raise
    except (TypeError, ValueError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise TextprepError(
            f"The tokenizer files of {source} hold a wrong setting ({error!s:.200}). Restore those files."
        ) from error
    except Exception as error:
        if type(error) is not Exception:  # `tokenizers` raises the bare class.
            raise
        raise TextprepError(
            f"{source} is not a tokenizer.json ({error!s:.200}). "
            "For a BPE vocabulary, give its merges too: load_tokenizer(vocab, merges)."
        ) from error
