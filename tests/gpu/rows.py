"""Rows that a few steps learn on any device."""

import random

from tests import tiny


def easy_rows(count, seed=0):
    """Every word tells the label, so a few steps learn it whatever the device's dropout draws."""
    generator, words = random.Random(seed), {"good": tiny.GOOD, "bad": tiny.BAD}
    labels = [["good", "bad"][row % 2] for row in range(count)]
    return [(" ".join(generator.choices(words[label], k=generator.randint(3, 9))), label) for label in labels]


TEXTS = [text for text, _ in easy_rows(40, seed=1)]
