import numpy as np
import pytest
import torch
import transformers

import textprep as tp
from tests import tiny
from textprep.base.hub import ModelFiles
from textprep.config.topics import DeviceSettings
from textprep.inference.predictor import Predictor
from textprep.steps.ragged import Ragged

BATCHES = [[[0, 5, 2], [0, 6, 7, 8, 2]], [[0, 9, 2]]] * 10


@pytest.mark.parametrize("kind", ["roberta", "electra"])
def test_a_back_end_gives_transformers_logits_and_embeddings(train, tmp_path, kind):
    train(model=tiny.save_other_encoder(tmp_path / kind, kind), max_steps=2)
    backend = Predictor.load(ModelFiles.resolve(tmp_path / "run"), DeviceSettings()).backend
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "run" / "model")
    outputs = backend.run((Ragged.of(rows, "test") for rows in BATCHES), embeddings=True)
    for rows, (logits, embeddings) in zip(BATCHES, outputs, strict=True):
        with torch.no_grad():
            expected = theirs(*map(torch.from_numpy, tp.pad(rows, 1)), output_hidden_states=True)
        np.testing.assert_allclose(logits, expected.logits, atol=1e-5)
        np.testing.assert_allclose(embeddings, expected.hidden_states[-1][:, 0], atol=1e-5)
