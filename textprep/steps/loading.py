"""Tokenizers from a hub name, a folder, a tokenizer.json, or a vocabulary and its merges."""

from pathlib import Path
from typing import Any, get_args

import tokenizers

from textprep.errors import TextprepError
from textprep.hub import ModelFiles
from textprep.steps.lists import check_choice
from textprep.steps.tokenizer import Backend, Tokenizer
from textprep.steps.vocab import Vocab, read_text
from textprep.storage import StrPath, read_json

_VOCAB_AND_MERGES = [("vocab.json", "merges.txt"), ("encoder.json", "vocab.bpe")]
_SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "<|endoftext|>"]


def load_tokenizer(
    source: StrPath | ModelFiles,
    merges: StrPath | None = None,
    *,
    dictionary: StrPath | None = None,
    control_tokens: bool | None = None,
    backend: Backend = "auto",
) -> Tokenizer:
    """Load a hub name, a folder, a tokenizer.json, or a byte-level BPE vocabulary with its `merges`.

    fairseq's dict.txt, as `dictionary`, renumbers GPT-2's encoder.json as RoBERTa does.
    Text such as "<pad>" stays text, unless `control_tokens` is true or was saved as true.
    """
    check_choice("backend", backend, get_args(Backend))
    config: dict[str, Any] = {}
    if merges is not None:
        definition = _byte_level_bpe(str(source), merges, dictionary)
    elif dictionary is not None:
        raise TextprepError("A dictionary goes with two files: load_tokenizer(encoder_json, vocab_bpe, ...).")
    elif not isinstance(source, ModelFiles) and Path(source).is_file():
        definition = read_text(source)
        beside = Path(source).with_name("tokenizer_config.json")
        config = read_json(beside) if beside.is_file() else {}
    else:
        source = ModelFiles.resolve(source)
        definition = _definition_in(source)
        config_file = source.find("tokenizer_config.json")
        config = read_json(config_file) if config_file else {}
    if control_tokens is None:
        control_tokens = bool(config.get("textprep_control_tokens"))
    try:
        return Tokenizer(definition, config, control_tokens, backend)
    except Exception as error:
        if type(error) is not Exception:  # `tokenizers` raises the bare class.
            raise
        raise TextprepError(
            f"{source} is not a tokenizer.json ({error}). "
            "For a BPE vocabulary, give its merges too: load_tokenizer(vocab, merges)."
        ) from error


def _definition_in(source: ModelFiles) -> str:
    if path := source.find("tokenizer.json"):
        return read_text(path)
    for vocab_name, merges_name in _VOCAB_AND_MERGES:
        if (vocab := source.find(vocab_name)) and (merges := source.find(merges_name)):
            # A vocab.json already has the model's ids, even beside the dict.txt that it was made from.
            dictionary = source.find("dict.txt") if vocab_name == "encoder.json" else None
            return _byte_level_bpe(vocab, merges, dictionary)
    raise TextprepError(
        f"{source} holds neither tokenizer.json nor vocab.json with merges.txt. "
        "transformers writes the first with AutoTokenizer.from_pretrained(...).save_pretrained(...)."
    )


def _byte_level_bpe(vocab_path: StrPath, merges_path: StrPath, dictionary_path: StrPath | None) -> str:
    vocab = Vocab.load(vocab_path)
    if dictionary_path is not None:
        vocab = _in_fairseq_order(vocab, dictionary_path)
    ids = {token: code for code, token in enumerate(vocab)}
    return byte_level_definition(ids, _read_merges(merges_path, ids))


def byte_level_definition(ids: dict[str, int], merges: list[tuple[str, str]]) -> str:
    """The tokenizer.json of GPT-2's rules, with RoBERTa's special tokens where `ids` has them."""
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
    """Each line of dict.txt holds an id of the encoder, or a filler word, and then its count."""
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
                f"{path}, line {number}: {line!r} is not a merge of two tokens of the vocabulary. "
                "Check that the two files belong together."
            )
        merges.append((left, right))
    return merges
