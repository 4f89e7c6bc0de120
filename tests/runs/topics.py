"""Model-written rows on three topics, which a real sentence encoder tells apart."""

import pyarrow as pa

WORDS = {
    "food": "pizza soup noodles salad bread cheese rice pasta curry pancakes stew dumplings",
    "sport": "tennis football cricket hockey rugby golf boxing baseball cycling rowing skiing volleyball",
    "animal": "horses tigers rabbits whales wolves camels otters zebras foxes monkeys bears giraffes",
}
DESCRIPTIONS = {"label": list(WORDS), "description": ["A dish to eat", "A game or a race", "A wild creature"]}


def rows(*openings):
    pairs = [(f"{start} {word}", x) for x in WORDS for word in WORDS[x].split() for start in openings]
    return pa.table({"text": [text for text, _ in pairs], "label": [label for _, label in pairs]})
