"""What the docs' code blocks take for granted: a labelled file, and a model that trains in a second."""

from tests import tiny
from textprep import hub
from textprep.config.settings import DEFAULT_MODEL

PAGES_THAT_TRAIN = {
    "README.md",
    "training.md",
    "data.md",
    "distilling.md",
    "encoder.md",
    "pipes.md",
    "search.md",
    "using.md",
    "trust.md",
}


def prepare(page_name, folder, request, monkeypatch):
    if page_name not in PAGES_THAT_TRAIN:
        return
    tiny.write_csv(folder / "tickets.csv", tiny.reviews(40))
    small, find = request.getfixturevalue("tiny_model"), hub.model_folder
    monkeypatch.setattr(hub, "model_folder", lambda name: small if name == DEFAULT_MODEL else find(name))
