"""Tokenizers from a hub name, a folder, a tokenizer.json, or a vocabulary and its merges."""

from pathlib import Path
from typing import Any, get_args

import tokenizers

from textprep.errors import TextprepError
from textprep.hub import ModelFiles, read_object
from textprep.steps.lists import check_choice
from textprep.steps.rules import class_of
from textprep.steps.tokenizer import Backend, Tokenizer
from textprep.steps.vocab import Vocab, read_text
from textprep.storage import StrPath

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
    try:
        if merges is not None:
            definition = _byte_level_bpe(str(source), merges, dictionary)
        elif dictionary is not None:
            raise TextprepError(
                "A dictionary goes with two files: load_tokenizer(encoder_json, vocab_bpe, ...)."
            )
        elif not isinstance(source, ModelFiles) and (path := Path(source).expanduser()).is_file():
            beside = ModelFiles(str(source), path.parent)
            definition = read_text(path)
            if path.name == "tokenizer.json":
                config = _config_of(beside)
            else:  # Not the file that the folder's tokenizer class would rebuild.
                config = _read_if_present(beside, "tokenizer_config.json")
                config |= {"tokenizer_class": None, "added_tokens_decoder": {}}
        else:
            files = ModelFiles.resolve(source)
            config = _config_of(files)
            definition = _definition_in(files, config)
        if control_tokens is None:
            control_tokens = bool(config.get("textprep_control_tokens"))
        return Tokenizer(definition, config, control_tokens, backend)
    except TextprepError:
        raise
    except (TypeError, ValueError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise TextprepError(
            f"The tokenizer files of {source} hold a wrong setting ({error!s:.200}). Restore them."
        ) from error
    except Exception as error:
        if type(error) is not Exception:  # `tokenizers` raises the bare class.
            raise
        raise TextprepError(
            f"{source} is not a tokenizer.json ({error!s:.200}). "
            "For a BPE vocabulary, give its merges too: load_tokenizer(vocab, merges)."
        ) from error


def load_tokenizer_as_version_1(files: ModelFiles, control_tokens: bool | None) -> Tokenizer:
    """For a run that began when tokenizer.json was taken as it was, whatever the files beside it said."""
    config = {"textprep_control_tokens": False} | _read_if_present(files, "tokenizer_config.json")
    if control_tokens is None:
        control_tokens = config["textprep_control_tokens"]
    config["truncation_side"] = "right"
    return Tokenizer(_definition_in(files, config), config, bool(control_tokens), "auto")


def _config_of(files: ModelFiles) -> dict[str, Any]:
    """tokenizer_config.json, with what transformers takes from the files beside it."""
    config = _read_if_present(files, "tokenizer_config.json")
    if "textprep_control_tokens" in config:
        return config
    if not config.get("tokenizer_class"):
        model = _read_if_present(files, "config.json")
        config["tokenizer_class"] = model.get("tokenizer_class") or model.get("model_type")
    if "added_tokens_decoder" not in config:
        config |= _read_if_present(files, "special_tokens_map.json")
        config["added_tokens.json"] = _read_if_present(files, "added_tokens.json")
    return config


def _read_if_present(files: ModelFiles, name: str) -> dict[str, Any]:
    path = files.find(name)
    return read_object(path) if path else {}


def _definition_in(files: ModelFiles, config: dict[str, Any]) -> str:
    if path := files.find("tokenizer.json"):
        return read_text(path)
    for vocab_name, merges_name in _VOCAB_AND_MERGES:
        if (vocab := files.find(vocab_name)) and (merges := files.find(merges_name)):
            # A vocab.json already has the model's ids, even beside the dict.txt that it was made from.
            dictionary = files.find("dict.txt") if vocab_name == "encoder.json" else None
            return _byte_level_bpe(vocab, merges, dictionary)
    config["tokenizer_class"] = config.get("tokenizer_class") or "BertTokenizer"
    if class_of(config) in ("bert", "mpnet") and (path := files.find("vocab.txt")):
        lines = read_text(path).removesuffix("\n").split("\n")
        ids = {line.rstrip(): code for code, line in enumerate(lines)}
        return tokenizers.Tokenizer(tokenizers.models.WordPiece(ids)).to_str()
    raise TextprepError(
        f"{files} holds neither tokenizer.json, nor vocab.json with merges.txt, nor BERT's vocab.txt. "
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
                f"{path}, line {number}: {line[:80]!r} is not a merge of two tokens of the vocabulary. "
                "Check that the two files belong together."
            )
        merges.append((left, right))
    return merges
