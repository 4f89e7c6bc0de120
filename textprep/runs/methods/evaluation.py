"""Score a model on the dev rows, which the ranks share."""

from collections import deque
from collections.abc import Iterator
from functools import partial

import numpy as np
from torch.utils.data import IterDataPipe

from textprep.batching.windows import Cursor
from textprep.errors import TextprepError
from textprep.inference.answers import Answers
from textprep.inference.backend import run_in_windows
from textprep.inference.model_folder import ModelSpec
from textprep.inference.torch_backend import TorchBackend
from textprep.model.classifier import Classifier
from textprep.pipes.position import batcher_of
from textprep.runs.methods.graphs import batches_of, frames_of
from textprep.runs.run import Run
from textprep.steps.ragged import Ragged
from textprep.tasks.evaluation import Evaluation

_OTHER_ROWS = "The dev graph gave different rows from those that it planned. Filter rows before batch_frames."


class Evaluator:
    def __init__(self, spec: ModelSpec, graph: IterDataPipe, run: Run) -> None:
        self._spec = spec
        self._graph = graph
        self._run = run
        order = []
        start = end = 0
        for step in batcher_of(graph).steps(Cursor()):
            if step.cursor.window_step == 1:
                start = end
                end += len(step.window)
            order.append(start + step.all_rows())
        self._rows = np.concatenate(order)  # In the order of the batches.

    def __call__(self, model: Classifier) -> Evaluation:
        """Score this rank's share of the batches, and return the outcomes of all the rows."""
        ranks = self._run.ranks
        waiting = deque[tuple[np.ndarray, np.ndarray]]()  # The row numbers and targets of batches in flight.

        def own_batches() -> Iterator[Ragged]:
            end = 0
            for number, batch in enumerate(filter(len, batches_of(self._graph))):
                start = end
                end += len(batch)
                if end <= len(self._rows) and number % ranks.count == ranks.rank:
                    waiting.append((self._rows[start:end], batch.targets))
                    yield batch.ids
            if end != len(self._rows):
                raise TextprepError(_OTHER_ROWS)

        def answered() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
            backend = TorchBackend(model, self._run.hardware)
            for logits, _ in run_in_windows(backend, own_batches(), self._spec.preprocessor.windows):
                rows, targets = waiting.popleft()
                yield rows, logits, targets

        return Evaluation.of(self._spec.task, len(self._rows), answered(), ranks.gather)

    def answers(self, evaluation: Evaluation) -> Answers:
        return Answers.of_dev_rows(evaluation, partial(frames_of, self._graph))
