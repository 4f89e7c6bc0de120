import numpy as np
import pytest
import torch
import transformers
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LinearRegression

import textprep as tp
from textprep.model.pruning import _best_predictors, prune_feed_forward

SIZES = {"vocab_size": 99, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
IDS = torch.randint(4, 99, (60, 12), generator=torch.Generator().manual_seed(0))
MASK = torch.ones_like(IDS)


def pruned(folder, width, ids=IDS):
    encoder = tp.load_encoder(folder, pooling=None)
    prune_feed_forward(encoder.encoder, width, lambda: encoder(ids, torch.ones_like(ids)))
    return encoder


@pytest.fixture
def twins(tmp_path):
    """A model whose 32 neurons are 16 pairs of twins, and its states."""
    torch.manual_seed(0)
    config = transformers.BertConfig(**SIZES, intermediate_size=32, initializer_range=0.2)
    model = transformers.BertModel(config).eval()
    for layer in model.encoder.layer:
        layer.intermediate.dense.weight.data[16:] = layer.intermediate.dense.weight.data[:16]
    model.save_pretrained(tmp_path)
    return model(IDS).last_hidden_state


def test_kept_neurons_stand_in_for_their_twins_in_transformers_too(twins, tmp_path):
    pruned(tmp_path, 16).save_pretrained(tmp_path / "pruned")
    model = transformers.AutoModel.from_pretrained(tmp_path / "pruned")
    assert model.config.intermediate_size == 16
    assert (model(IDS).last_hidden_state - twins).std() < 0.02
    assert (pruned(tmp_path, 8)(IDS, MASK) - twins).std() > 0.1


def test_keeping_every_neuron_changes_nothing_even_with_one_token(twins, tmp_path):
    torch.testing.assert_close(pruned(tmp_path, 32, IDS[:1, :1])(IDS, MASK), twins, atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_the_selection_is_scikit_learns(seed):
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(200, 12)) @ random.normal(size=(12, 12))
    weights, everything = random.normal(size=(12, 3)), np.arange(200)
    theirs = SequentialFeatureSelector(
        LinearRegression(),
        n_features_to_select=5,
        scoring="neg_mean_squared_error",
        cv=[(everything, everything)],
    ).fit(inputs, inputs @ weights)
    covariance = torch.tensor(np.cov(inputs.T))
    ours = _best_predictors(covariance, covariance @ torch.tensor(weights), 5)
    assert ours == theirs.get_support(indices=True).tolist()
