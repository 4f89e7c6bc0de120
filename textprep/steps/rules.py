"""The settings that transformers applies on top of a tokenizer.json.

Its tokenizer classes take only the vocabulary from that file, and build the rest from tokenizer_config.json.
"""

import logging
from collections.abc import Iterable
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, pre_tokenizers, processors

from textprep.errors import TextprepError

logger = logging.getLogger(__name__)

# In the order in which transformers gives ids to those that a vocabulary lacks.
ROLES = ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"]
_ROBERTA_TOKENS = ["<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"]
_BERT_TOKENS = ["[CLS]", "[SEP]", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"]
_CONTROL_TOKENS = {*_ROBERTA_TOKENS, *_BERT_TOKENS, "<|endoftext|>", "<|padding|>"}
_TWO_TYPES, _TWO_SEPARATORS = "{0} $A {1} $B:1 {1}:1", "{0} $A {1} {1} $B {1}"

# Each class's kind of vocabulary, its default tokens by role, and its template for a pair.
_CLASSES: dict[str, tuple[str, list[str], str]] = {
    "bert": ("WordPiece", ["", "", *_BERT_TOKENS[2:]], _TWO_TYPES),
    "mpnet": ("WordPiece", [*_ROBERTA_TOKENS[:2], "[UNK]", *_ROBERTA_TOKENS[3:]], _TWO_SEPARATORS),
    "roberta": ("BPE", _ROBERTA_TOKENS, _TWO_SEPARATORS),
    "deberta": ("BPE", _BERT_TOKENS, _TWO_SEPARATORS),
    "gpt2": ("BPE", ["<|endoftext|>"] * 3, ""),
    "xlmroberta": ("Unigram", _ROBERTA_TOKENS, _TWO_SEPARATORS),
    "camembert": ("Unigram", _ROBERTA_TOKENS, _TWO_SEPARATORS),
    "albert": ("Unigram", [*_BERT_TOKENS[:2], "<unk>", "[SEP]", "<pad>", *_BERT_TOKENS[5:]], _TWO_TYPES),
    "debertav2": ("Unigram", _BERT_TOKENS, _TWO_TYPES),
}
_ALIASES = {
    "bert": "convbert distilbert electra ernie layoutlm megatronbert mobilebert nomicbert squeezebert",
    "roberta": "bart data2vectext ibert longformer mra robertaprelayernorm",
    "xlmroberta": "xmod",
}


def class_of(config: dict[str, Any]) -> str:
    """Return the name in `_CLASSES` for the config's tokenizer class or model type.

    The name is "" if the file is used as it is.
    """
    name = str(config.get("tokenizer_class")).removesuffix("Fast").removesuffix("Tokenizer")
    name = name.lower().replace("-", "").replace("_", "")
    name = next((known for known, aliases in _ALIASES.items() if name in aliases.split()), name)
    return name if name in _CLASSES else ""


def content_of(token: Any) -> str:
    """Return the text of a token in a config, where it is a string or an object with flags."""
    return (token["content"] if isinstance(token, dict) else token) or ""


def apply_config(stored: Tokenizer, config: dict[str, Any]) -> tuple[Tokenizer, list[str]]:
    """Return the tokenizer that transformers would run, and its markers.

    Markers are special tokens that a user added, such as <e1>. Unlike control tokens they are found in a
    text, so here they become ordinary added tokens.
    """
    if hasattr(stored.model, "dropout"):
        stored.model.dropout = None
    if "textprep_control_tokens" in config:  # We saved it, with its rules already in the file.
        return stored, list(config.get("textprep_markers", []))

    tokenizer = Tokenizer(stored.model)
    for part in ("normalizer", "pre_tokenizer", "post_processor", "decoder"):
        setattr(tokenizer, part, getattr(stored, part))
    name = _usable_class(stored, config)
    _, defaults, pair = _CLASSES.get(name, ("", [], ""))
    stated = dict(zip(ROLES, defaults, strict=False)) | config
    roles = {role: content_of(stated.get(role)) for role in ROLES}
    if name:
        _set_splitting(tokenizer, name, config, unknown=roles["unk_token"])
    by_ends = name in ("xlmroberta", "camembert")
    ends = [roles[role] for role in (("bos_token", "eos_token") if by_ends else ("cls_token", "sep_token"))]

    tokens = _added_tokens(stored, config, roles, needed=ends if pair else [], rebuilt=bool(name))
    controls = {*_CONTROL_TOKENS, *roles.values(), *stored.encode("", "").tokens} - {""}
    markers = [
        token
        for token in ([] if config.get("split_special_tokens") else tokens)
        if token.special and not token.content.startswith(tuple(controls))  # CamemBERT has "<s>NOTUSED".
    ]
    for marker in markers:
        marker.special = False
    tokenizer.add_tokens(tokens)

    ids = [(token, tokenizer.token_to_id(token)) for token in ends]
    if name == "roberta":  # It adds what the template would, and also trims the spaces from tokens' spans.
        trims, has_prefix = config.get("trim_offsets", True), bool(config.get("add_prefix_space"))
        tokenizer.post_processor = processors.RobertaProcessing(ids[1], ids[0], trims, has_prefix)
    elif pair and not (name == "albert" and stored.post_processor):
        tokenizer.post_processor = processors.TemplateProcessing(" $A ".join(ends), pair.format(*ends), ids)
    return tokenizer, [marker.content for marker in markers]


def keep_control_pieces_out(tokenizer: Tokenizer) -> None:
    """Make a Unigram tokenizer break up any text that spells a control token.

    Unigram (XLM-R) finds "<pad>" in its vocabulary even with control tokens off.
    """
    controls = [token.content for token in tokenizer.get_added_tokens_decoder().values() if token.special]
    if type(tokenizer.model).__name__ != "Unigram" or not controls:
        return
    current = tokenizer.pre_tokenizer
    if current and all(len(current.pre_tokenize_str(f"a{control}")) > 1 for control in controls):
        return
    first = pre_tokenizers.Split(Regex(start_of_any(controls)), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([current, first]) if current else first


def start_of_any(tokens: Iterable[str]) -> str:
    """Return a pattern that matches the first character of any of these tokens, where the rest follows."""
    escaped = ["".join(f"\\x{{{ord(character):x}}}" for character in token) for token in tokens]
    return f"(?={'|'.join(escaped)})."


def _usable_class(stored: Tokenizer, config: dict[str, Any]) -> str:
    """Return the name of the config's class if its rules suit the vocabulary, or else "".

    A class's rules would garble a vocabulary that was trained under other rules, so it keeps its own.
    """
    name, kind = class_of(config), type(stored.model).__name__
    if not name or (
        kind == _CLASSES[name][0] and (kind != "BPE" or "ByteLevel" in str(stored.pre_tokenizer))
    ):
        return name
    fault = f"This {kind} tokenizer is not of the kind that its config names, {config['tokenizer_class']!r}"
    advice = 'Set "tokenizer_class" to "PreTrainedTokenizerFast" in tokenizer_config.json'
    if _CLASSES[name][2] and not stored.encode("").ids:
        raise TextprepError(
            f"{fault}, and adds no special tokens. Give the tokenizer a post-processor. {advice}."
        )
    logger.warning("%s, so transformers would give other ids. %s.", fault, advice)
    return ""


def _set_splitting(tokenizer: Tokenizer, name: str, config: dict[str, Any], *, unknown: str) -> None:
    kind = _CLASSES[name][0]
    if kind == "WordPiece":
        tokenizer.model.unk_token, tokenizer.model.max_input_chars_per_word = unknown, 100
        tokenizer.normalizer = normalizers.BertNormalizer(
            handle_chinese_chars=config.get("tokenize_chinese_chars", True),
            strip_accents=config.get("strip_accents"),
            lowercase=config.get("do_lower_case", True),
        )
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    elif kind == "BPE":
        tokenizer.normalizer, tokenizer.decoder = None, decoders.ByteLevel()
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(bool(config.get("add_prefix_space")))
    else:
        scheme = "always" if config.get("add_prefix_space", True) else "never"
        before = [pre_tokenizers.WhitespaceSplit()]
        if name == "debertav2":
            scheme = scheme.replace("never", "first")
            before = [pre_tokenizers.Punctuation()] if config.get("split_by_punct") else []
        tokenizer.normalizer = normalizers.Sequence(_unigram_normalizers(tokenizer.normalizer, name, config))
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*before, pre_tokenizers.Metaspace("▁", scheme)])
        tokenizer.decoder = decoders.Metaspace("▁", scheme)


def _unigram_normalizers(stored: Any, name: str, config: dict[str, Any]) -> list[Any]:
    parts = stored if isinstance(stored, normalizers.Sequence) else [stored]
    table = [part for part in parts if isinstance(part, normalizers.Precompiled)]  # SentencePiece's own.
    lower = [normalizers.Lowercase()] if config.get("do_lower_case", name == "albert") else []
    if name == "albert":
        accents = [] if config.get("keep_accents") else [normalizers.NFKD(), normalizers.StripAccents()]
        return [normalizers.Replace("``", '"'), normalizers.Replace("''", '"'), *accents, *lower, *table]
    if name != "debertav2":
        return table
    strip = normalizers.Strip(left=False)
    if table:
        return [*lower, *table, strip, normalizers.Replace(Regex(" {2,}"), " ")]
    return [*lower, normalizers.Replace(Regex(r"\s{2,}|[\n\r\t]"), " "), normalizers.NFC(), strip]


def _added_tokens(
    stored: Tokenizer, config: dict[str, Any], roles: dict[str, str], *, needed: list[str], rebuilt: bool
) -> list[AddedToken]:
    """Return the added tokens of all the files in order of id, and then those that the config only names."""
    extras = config.get("extra_special_tokens") or config.get("additional_special_tokens") or []
    extras = list(extras.values() if isinstance(extras, dict) else extras)
    special = {*roles.values(), *map(content_of, extras)}

    in_file = stored.get_added_tokens_decoder()
    if "added_tokens_decoder" in config:
        listed = {int(code): _as_added(token) for code, token in config["added_tokens_decoder"].items()}
        by_id = listed if rebuilt else in_file | listed
    else:
        by_id = {
            code: AddedToken(content, special=content in special, normalized=content not in special)
            for content, code in config.get("added_tokens.json", {}).items()
        } | in_file
    tokens = {token.content: token for _, token in sorted(by_id.items())}

    # A role that is missing would get an id that the model may lack, so it is added only where that matters.
    has_new = any(content_of(t) not in tokens and stored.token_to_id(content_of(t)) is None for t in extras)
    for content in filter(None, roles.values()):
        if has_new or content in needed or stored.token_to_id(content) is not None:
            tokens.setdefault(content, AddedToken(content, special=True)).special = True
    for extra in extras:
        tokens.setdefault(content_of(extra), _as_added(extra, special=True))
    return list(tokens.values())


def _as_added(token: Any, **overrides: bool) -> AddedToken:
    flags = ("single_word", "lstrip", "rstrip", "normalized", "special")
    stated = {flag: token[flag] for flag in flags if isinstance(token, dict) and flag in token} | overrides
    return AddedToken(content_of(token), **{"normalized": not stated.get("special"), **stated})
