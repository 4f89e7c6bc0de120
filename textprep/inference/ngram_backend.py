"""Runs an n-gram model, on the CPU and without torch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from textprep.inference.backend import Batching, Outputs
from textprep.ngram_model.model import NgramModel
from textprep.steps.ragged import Ragged


@dataclass
class NgramBackend:
    model: NgramModel
    on_cpu: bool = True
    batching: Batching = "any"

    def __str__(self) -> str:
        return "cpu"

    def run(self, batches: Iterable[Ragged], *, embeddings: bool = False) -> Iterator[Outputs]:
        for ids in batches:
            yield Outputs(self.model.logits(ids), self.model.embeddings(ids) if embeddings else None)
