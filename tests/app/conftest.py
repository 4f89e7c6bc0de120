import pytest

import textprep as tp
from tests import tiny


@pytest.fixture(scope="session")
def reviews_csv(tmp_path_factory):
    return tiny.write_csv(tmp_path_factory.mktemp("data") / "reviews.csv", tiny.reviews(120))


@pytest.fixture
def train(tiny_model, reviews_csv, tmp_path):
    """`textprep.train` on the tiny model and the easy reviews, into a folder of this test."""

    def run(train=reviews_csv, out="run", **settings):
        defaults = {"model": tiny_model, "learning_rate": 5e-3, "quiet": True, "device": "cpu"}
        return tp.train(train, out=tmp_path / out, **defaults | settings)

    return run


@pytest.fixture(scope="session")
def finished_run(tiny_model, reviews_csv, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    tp.train(reviews_csv, out=out, model=tiny_model, learning_rate=5e-3, max_length=24, device="cpu")
    return out
