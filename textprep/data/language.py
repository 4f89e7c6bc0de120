"""Whether texts need a multilingual model."""

import re
from collections.abc import Sequence

from textprep.config.topics import SENTENCE_MODEL
from textprep.steps.loading import load_tokenizer

MULTILINGUAL_MODEL = "FacebookAI/xlm-roberta-base"
MULTILINGUAL_SENTENCE_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_ENGLISH_SHARE = 0.65


def is_english(texts: Sequence[str]) -> bool:
    """Tell whether texts are English, by the share of letters that stand in words of an English vocabulary.

    Short words are left out, since that vocabulary has those of many languages.
    """
    vocab = load_tokenizer(SENTENCE_MODEL).vocab
    words = [word for text in texts for word in re.findall(r"[^\W\d_]+", text[:1000].lower())]
    words = [word for word in words if len(word) > 3 or not word.isascii()]
    known = sum(len(word) for word in words if word.isascii() and word in vocab)
    return known >= _ENGLISH_SHARE * sum(map(len, words))
