"""What the manual's Python blocks take for granted: labelled files, and models that train in a second."""

import re

from tests import pages, tiny
from textprep.base import hub
from textprep.config.topics import DEFAULT_MODEL, SENTENCE_MODEL


def prepare(page, folder, request, monkeypatch):
    code = "".join(pages.blocks(page, "python"))
    for name in ("tickets.csv", "reviews.csv"):
        tiny.write_csv(folder / name, tiny.reviews(40))
    tiny.write_csv(folder / "test.csv", tiny.reviews(40, seed=1))
    if not re.search(r"tp\.(train|fit|search|load_encoder)\(|TextClassifier", code):
        return
    # auto tells the language by the sentence model's words, so that model must be the real one.
    is_auto = any("method=" not in call for call in re.findall(r"(?:tp\.train|TextClassifier)\(.*", code))
    replaced = [DEFAULT_MODEL] if is_auto else [DEFAULT_MODEL, SENTENCE_MODEL]
    small = request.getfixturevalue("tiny_model")
    find = hub.model_folder
    monkeypatch.setattr(hub, "model_folder", lambda name: small if name in replaced else find(name))
