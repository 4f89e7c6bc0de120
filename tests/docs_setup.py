"""What the docs' code blocks take for granted: a labelled file, and a model that trains in a second."""

from tests import tiny
from textprep import hub
from textprep.config.settings import DEFAULT_MODEL

PAGES_THAT_TRAIN = {"README.md", "training.md", "data.md", "pipes.md", "search.md"}


def prepare(page_name, folder, request, monkeypatch):
    if page_name not in PAGES_THAT_TRAIN:
        return
    tiny.write_csv(folder / "tickets.csv", tiny.reviews(40))
    small, download = request.getfixturevalue("tiny_model"), hub._download
    monkeypatch.setattr(
        hub,
        "_download",
        lambda name, file: hub.find_file(small, file) if name == DEFAULT_MODEL else download(name, file),
    )
