"""A fitted n-gram model, and its files."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from scipy.sparse import csr_array

from textprep.base.hub import NGRAMS_CONFIG, ModelFiles
from textprep.base.storage import write_json
from textprep.base.weights_file import check_weights
from textprep.errors import TextprepError
from textprep.ngram_model.features import FIRST_COLUMN, Features, Ngrams, in_parts
from textprep.steps.ragged import Ragged
from textprep.steps.threads import map_in_threads, thread_count
from textprep.tasks import Task

_WEIGHTS_FILE = "model.safetensors"
_EMBEDDING_WIDTH = 256
_PART_ROWS = 4096
_PART_TOKENS = 2**16  # The arrays of so many tokens stay in the processor's cache.


@dataclass(frozen=True)
class NgramModel:
    features: Features
    weights: np.ndarray  # [columns, labels]. They are stored as fp16, and so have only its precision.
    bias: np.ndarray
    scale: float = 1.0  # A factor for the weights, which could overflow fp16 if it were folded into them.

    def logits(self, ids: Ragged) -> np.ndarray:
        logits = np.empty((len(ids.lengths), len(self.bias)), np.float32)

        def fill(part: tuple[slice, Ragged]) -> None:
            rows, part_ids = part
            features = self.features(part_ids)
            features.data *= self.scale
            np.add(features @ self.weights, self.bias, out=logits[rows])

        parts = list(in_parts(ids, max_rows=_PART_ROWS, max_tokens=_PART_TOKENS))
        map_in_threads(fill, parts, thread_count())
        return logits

    def embeddings(self, ids: Ragged) -> np.ndarray:
        """Fold each row's features into a short vector, so that rows which share n-grams get similar ones."""
        columns = np.arange(len(self.weights))
        generator = np.random.default_rng(0)
        signs = generator.choice(np.array([-1, 1], np.float32), len(columns)) * (columns >= FIRST_COLUMN)
        places = (columns, generator.integers(_EMBEDDING_WIDTH, size=len(columns)))
        folding = csr_array((signs, places), shape=(len(columns), _EMBEDDING_WIDTH))
        parts = in_parts(ids, max_rows=_PART_ROWS, max_tokens=_PART_TOKENS)
        return np.concatenate([(self.features(part) @ folding).toarray() for _, part in parts])

    def rescaled(self, factor: float, shift: float = 0.0) -> Self:
        return replace(self, scale=self.scale * factor, bias=(self.bias * factor + shift).astype(np.float32))

    def save(self, folder: Path, task: Task) -> None:
        ngrams = self.features.ngrams
        entries = {"vocab_size": ngrams.vocab_size, "separator_id": ngrams.separator_id}
        write_json(folder / "config.json", NGRAMS_CONFIG | entries | task.config_entries())
        tensors = {
            "keys": self.features.keys.astype(np.int32),
            "rarities": self.features.rarities,
            "weights": self.weights.astype(np.float16),
            "bias": self.bias,
            "scale": np.array([self.scale]),
        }
        save_file(tensors, folder / _WEIGHTS_FILE)

    @classmethod
    def load(cls, files: ModelFiles, label_count: int) -> Self:
        path = files.find(_WEIGHTS_FILE)
        if path is None:
            raise TextprepError(f"{files} has no {_WEIGHTS_FILE}. Copy the model's folder again.")
        check_weights(path)
        try:
            tensors = load_file(path)
            columns = FIRST_COLUMN + len(tensors["keys"])
            ngrams = Ngrams(files.config["vocab_size"], files.config["separator_id"])
            return cls(
                Features(ngrams, tensors["keys"], tensors["rarities"].reshape(columns)),
                tensors["weights"].reshape(columns, label_count).astype(np.float32),
                tensors["bias"].reshape(label_count),
                tensors["scale"].item(),
            )
        except (SafetensorError, KeyError, IndexError, ValueError) as error:
            raise TextprepError(
                f"{path} is damaged, or does not fit config.json ({error}). Copy the model's folder again."
            ) from error
