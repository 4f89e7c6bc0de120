"""The languages of some texts, and whether they need a multilingual model."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from textprep.config.topics import SENTENCE_MODEL
from textprep.steps.loading import load_tokenizer

MULTILINGUAL_MODEL = "FacebookAI/xlm-roberta-base"
MULTILINGUAL_SENTENCE_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SAMPLE_ROWS = 2000

ENGLISH = "English"  # A row counts as English unless something shows that it is not.
OTHER_LATIN = "other languages in Latin script"

# A multilingual model is slower, and a little worse on English. These shares of the rows are worth that.
_OTHER_SCRIPT_SHARE = 0.01  # An English model can read nothing of such a row.
_OTHER_LANGUAGE_SHARE = 0.03
_EMOJI_SHARE = 0.05
_KNOWN_LETTER_SHARE = 0.65

_CHARACTERS = 1000  # Only the start of a text is judged.
_WORD = re.compile(r"[^\W\d_]+")
_EMOJI = re.compile("[\u2600-\u27bf\U0001f300-\U0001faff]")
# Each list has common words that are rare in the other list's languages.
_ENGLISH_WORDS = (
    "the and of to is it that for with this have not are be my i you what how can your but they at would "
    "been has from"
)
_OTHER_WORDS = (
    "der die das ein eine einen ist sind nicht und ich wir sie mein meine mir mich wo wie warum wann mit "
    "auf zu von bitte kann habe wurde noch "
    "le les une est je ne pas mon ma mes et pour avec dans vous des du ce cette sur qui "
    "el la los las un una es mi que por para con del como pero muy de en se "
    "il di che non sono ho mio mia uma meu minha os ao foi "
    "het een ik niet mijn van voor nie jest czy na och att det jag inte ikke jeg "
    "saya yang dan tidak ini untuk bir bu ve"
)
_IS_FOREIGN = dict.fromkeys(_ENGLISH_WORDS.split(), False) | dict.fromkeys(_OTHER_WORDS.split(), True)


def language_shares(texts: Sequence[str]) -> dict[str, float]:
    """Judge each text by itself, and return the share of each language or script, the largest first."""
    return {name: count / len(texts) for name, count in Counter(map(_language, texts)).most_common()}


def emoji_share(texts: Sequence[str]) -> float:
    return sum(bool(_EMOJI.search(text, 0, _CHARACTERS)) for text in texts) / max(len(texts), 1)


def is_english(texts: Sequence[str], *, knows_emoji: bool = False) -> bool:
    """Tell whether an English model can read these texts. Only a byte-level vocabulary `knows_emoji`."""
    others = language_shares(texts)
    others.pop(ENGLISH, None)
    all_others = sum(others.values())
    return (
        all_others < _OTHER_LANGUAGE_SHARE
        and all_others - others.get(OTHER_LATIN, 0) < _OTHER_SCRIPT_SHARE
        and (knows_emoji or emoji_share(texts) < _EMOJI_SHARE)
        and _has_english_words(texts)
    )


def _language(text: str) -> str:
    """Name a text's script if a third of its letters are not Latin, and else judge by its small words."""
    words = _words(text)
    letters = "".join(words)
    if not letters.isascii():
        scripts = Counter(unicodedata.name(letter, "Other").split()[0] for letter in letters)
        if 3 * scripts.pop("LATIN", 0) <= 2 * len(letters):
            script = scripts.most_common(1)[0][0]
            return f"{script if script == 'CJK' else script.title()} script"
    foreign = sum(_IS_FOREIGN.get(word, not word.isascii()) for word in set(words))
    english = sum(_IS_FOREIGN.get(word) is False for word in set(words))
    # One sign is not enough, since English texts have foreign names too.
    return OTHER_LATIN if foreign > max(english, 1) else ENGLISH


def _has_english_words(texts: Sequence[str]) -> bool:
    """Judge the texts together by an English vocabulary, which tells where single rows are too short to.

    Short words are left out, since that vocabulary has those of many languages.
    """
    vocab = load_tokenizer(SENTENCE_MODEL).vocab
    words = [word for text in texts for word in _words(text) if len(word) > 3 or not word.isascii()]
    known = sum(len(word) for word in words if word.isascii() and word in vocab)
    return known >= _KNOWN_LETTER_SHARE * sum(map(len, words))


def _words(text: str) -> list[str]:
    # Styled letters, such as full-width or bold ones, become plain ones.
    return _WORD.findall(unicodedata.normalize("NFKC", text[:_CHARACTERS]).lower())
