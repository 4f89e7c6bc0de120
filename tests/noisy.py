"""Model-written rows whose labels are only partly predictable, so that a model makes real mistakes."""

import random

import pyarrow as pa

CUES = {
    "fruit": ["apple", "lemon", "cherry", "grape"],
    "animal": ["horse", "tiger", "rabbit", "whale"],
    "tool": ["hammer", "drill", "wrench", "shovel"],
}
FILLERS = [
    "the",
    "old",
    "new",
    "small",
    "large",
    "green",
    "quiet",
    "early",
    "under",
    "behind",
    "today",
    "again",
]
FILLERS += ["north", "south", "market", "garden", "window", "yellow", "simple", "people", "little", "always"]


def rows(count, seed, *, cues=CUES, vague=0.2):
    """Most rows hold a word that gives their label away. The `vague` share holds none."""
    generator = random.Random(seed)
    labels = [generator.choice(sorted(cues)) for _ in range(count)]
    texts = []
    for label in labels:
        words = generator.sample(FILLERS, 5)
        if generator.random() >= vague:
            words.insert(generator.randrange(6), generator.choice(cues[label]))
        texts.append(" ".join(words))
    return pa.table({"text": texts, "label": labels})
