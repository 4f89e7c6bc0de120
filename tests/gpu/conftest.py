"""These tests use random weights, and download nothing.

`pytest tests/gpu` runs them on a GPU, or with `--device cpu` on a CPU. tests/emulator runs them too.
"""

from functools import cache

import pytest

import textprep as tp
from tests import tiny
from tests.gpu.rows import easy_rows


@pytest.fixture(scope="session")
def model_of(tmp_path_factory, device):
    """Return a function that gives an encoder's folder. Heads of 64 get the kernels that real models get."""
    width = 128 if device == "cuda" else 32
    sizes = {"hidden_size": width, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}

    @cache
    def save(kind):
        folder = tmp_path_factory.mktemp(kind) / "model"
        if kind == "roberta":
            return tiny.save_roberta(folder, **sizes)
        special = tiny.SMALL_MODERNBERT if kind == "modernbert" else {"pad_token_id": 1}
        return tiny.save_other_encoder(folder, kind, **sizes | special)

    return save


@pytest.fixture
def train(model_of, device, tmp_path):
    def run(out="run", rows=None, encoder="roberta", **settings):
        defaults = {
            "model": model_of(encoder),
            "device": device,
            "batch_size": 32,
            "max_length": 16,
            "learning_rate": 1e-3 if device == "cuda" else 5e-3,
            "max_steps": 40,
            "eval_steps": 1000,
        }
        path = tiny.write_csv(tmp_path / "d.csv", rows or easy_rows(640))
        return tp.train(path, out=tmp_path / out, quiet=True, **defaults | settings)

    return run
