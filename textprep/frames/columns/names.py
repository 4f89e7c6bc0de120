"""Common column names, and tests of what a cell holds."""

import re
import unicodedata
from collections.abc import Collection, Sequence

# Names are in the form that `name_key` gives.
SURE_TEXT_NAMES = {"text", "sentence"}
TEXT_NAMES = {
    *SURE_TEXT_NAMES,
    *("texts", "sentences", "review", "comment", "message", "tweet", "utterance", "content", "body"),
    *("document", "description", "phrase", "question", "query", "input", "prompt", "headline"),
    *("abstract", "feedback", "sms", "texte", "texto", "testo", "tekst"),
    *("comments", "comentario", "comentário", "commentaire", "commento", "kommentar"),
}
TITLE_NAMES = {"title", "titles", "subject", "headline", "heading"}
TITLE_PREFIXES = {"short", "brief"}  # As in "Short description".
CONFIDENCE_NAMES = {"confidence", "conf", "probability", "prob", "proba", "agreement", "certainty"}
# `label` outranks `category`, which outranks `score`.
LABEL_RANKS = (
    ("label", "labels", "goldlabel"),
    (
        *("target", "class", "classes", "category", "categories", "intent", "sentiment", "y"),
        *("tag", "tags", "topic", "emotion", "polarity", "isduplicate"),
        *("sentimento", "sentimiento", "etiqueta", "etichetta", "étiquette", "rótulo", "rotulo"),
        *("classe", "clase", "klasse", "categoria", "categoría", "catégorie", "kategorie", "kategori"),
    ),
    ("score", "similarity", "rating", "stars"),
)
LABEL_NAMES = {name for rank in LABEL_RANKS for name in rank}
PAIR_NAMES = (
    *((f"{stem}1", f"{stem}2") for stem in ("sentence", "text", "question", "sent", "s")),
    *((f"{stem}a", f"{stem}b") for stem in ("sentence", "text")),
    ("premise", "hypothesis"),
    ("#1string", "#2string"),
    ("text", "textpair"),
    ("text", "pair"),
    ("question", "sentence"),
    ("question", "passage"),
    ("query", "passage"),
    ("query", "document"),
)
ID_NAMES = ("id", "idx", "index", "uid", "uuid", "guid", "key", "row", "unnamed:0", "indexlevel0")
KNOWN_NAMES = {*TEXT_NAMES, *LABEL_NAMES, *ID_NAMES, *(name for pair in PAIR_NAMES for name in pair)} - {"y"}

_ALWAYS_ADDED = ("prediction", "top_labels", "top_probabilities", "word_weights", "suspicion", "selected_as")
_ADDED_BESIDE = re.compile(
    r"probability_.*|confidence|unsure|answered_by|top_words|suggestion|line|file", re.DOTALL
)

NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?\s*")


def fold(name: str) -> str:
    """Return a name without its letter case and stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().lstrip("\ufeff").split())


def name_key(name: str) -> str:
    """Return a key for comparing names, under which `Sentence 1`, `sentence_1` and `sentence1` are equal."""
    return re.sub(r"[ _-]", "", fold(name))


def name_words(name: str) -> list[str]:
    """Split a name into lower-case words: `reviewText` and `review_text` both give `review`, `text`."""
    return re.findall(r"[^\W_]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def singular(word: str) -> str:
    """Return the singular of a regular English plural, and any other word as it is."""
    return f"{word[:-3]}y" if word.endswith("ies") else re.sub(r"(?<!s)s$", "", word)


def added_by_textprep(names: Collection[str]) -> set[str]:
    """Find the columns that `predict`, `audit` or `select` has added. They hold a model's opinions."""
    found = {name for name in names if name.removeprefix("input_") in _ALWAYS_ADDED}
    if found:  # Alone, these names may well be the user's own.
        found |= {name for name in names if _ADDED_BESIDE.fullmatch(name.removeprefix("input_"))}
    return found


def is_number(cell: str) -> bool:
    return len(cell) < 50 and NUMBER.fullmatch(cell) is not None


def mostly_numbers(cells: Sequence[str]) -> bool:
    return sum(map(is_number, cells)) > 0.7 * len(cells)


def count_words(cell: str) -> float:
    """Count the words in a cell's first 300 characters, which is up to about 50 in prose.

    Chinese, Japanese and Thai have no spaces, so two of their characters count as a word.
    """
    start = cell[:300]
    unspaced = 0 if start.isascii() else len(re.findall(r"[\u0e00-\u0e7f\u3040-\u9fff]", start))
    return max(len(start.split()), unspaced / 2)
