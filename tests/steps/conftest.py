import pytest

from textprep.steps import fast_words


@pytest.fixture(autouse=True)
def early_tokie(monkeypatch):
    """Else most tests would have too little text to load it."""
    monkeypatch.setattr(fast_words, "_BYTES_TO_LOAD", 1)
