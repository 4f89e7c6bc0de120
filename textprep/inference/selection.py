"""Choose the rows that are most worth labelling: diverse uncertain rows, and rows that fit no label."""

import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.cluster.vq import kmeans2

from textprep.data.inputs import Input, RowFilter, text_columns
from textprep.data.splits.history import History
from textprep.data.splits.keys import DUPLICATE_KEYS, KeyMaker, key_columns, linked_sets
from textprep.inference.predictor import Predictor
from textprep.steps.columns import assign
from textprep.tasks.base import HIDDEN_LABEL

UNCERTAIN = "uncertain"
UNFAMILIAR = "unfamiliar"

_CANDIDATES_A_ROW = 10
_MAX_CANDIDATES = 20_000
_STRAYS_A_ROW = 0.1  # The share of the chosen rows that go to texts which fit no label well.


class Shortlist:
    """The distinct rows with the lowest values of one measure, from a stream. Its memory is bounded."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._limit = np.inf
        self.rows: pa.RecordBatch | None = None  # With `value`, and the row's own columns as `original`.

    def would_take(self, values: np.ndarray) -> np.ndarray:
        return values < self._limit

    def add(self, rows: pa.RecordBatch, values: np.ndarray) -> None:
        rows = assign(rows, value=values.astype(np.float64)).filter(self.would_take(values))
        rows = rows if self.rows is None else pa.concat_batches([self.rows, rows])
        rows = rows.sort_by("value")
        first_rows = np.unique(linked_sets(rows, DUPLICATE_KEYS), return_index=True)[1]
        self.rows = rows.take(first_rows[: self._size])
        if len(self.rows) == self._size:
            self._limit = self.rows["value"][-1].as_py()


class Selector:
    def __init__(self, model: Predictor, history: History, count: int, seed: int) -> None:
        self._model = model
        self._history = history
        self._count = count
        self._seed = seed
        self._stray_count = round(_STRAYS_A_ROW * count)
        size = min(_CANDIDATES_A_ROW * count, _MAX_CANDIDATES)
        self._uncertain = Shortlist(size)
        self._strays = Shortlist(max(3 * self._stray_count, 1))
        self.labelled_rows = 0

    def read(self, source: Input, row_count: int | None) -> None:
        with self._model.showing_progress(row_count) as counting:
            self._read(source, counting)

    def _read(self, source: Input, model: Predictor) -> None:
        task = model.spec.task
        usable = RowFilter(source, needs_label=False)
        for frame in task.in_slices(source.frames):
            rows, has_text = usable.mark(frame)
            is_labelled = np.asarray(rows["label"].is_valid())
            if not task.knows(HIDDEN_LABEL):
                is_labelled = is_labelled & ~np.asarray(pc.is_in(rows["label"], pa.array([HIDDEN_LABEL])))
            self.labelled_rows += int((is_labelled & has_text).sum())
            rows = assign(rows, original=frame.to_struct_array()).filter(has_text & ~is_labelled)
            if not len(rows):
                continue
            rows = assign(rows, input_ids=model.spec.preprocessor(text_columns(rows)))
            logits = model.logits(rows["input_ids"])
            rows = assign(rows, suggestion=task.answers(logits, top_k=1)["prediction"])
            self._offer(rows, task.margins(logits), logits.max(axis=1))
        usable.report()

    def chosen(self) -> pa.RecordBatch | None:
        """Return the rows, with `original`, `suggestion` and `reason`. The most uncertain come first."""
        if not (self._uncertain.rows and self._strays.rows):
            return None
        strays = self._spread_out(self._strays.rows, self._stray_count)
        others = self._uncertain.rows
        others = others.filter(
            ~np.isin(others["input_key"], strays["input_key"])
            & ~np.isin(others["text_key"], strays["text_key"])
        )
        others = self._spread_out(others, self._count - len(strays))
        reasons = [UNCERTAIN] * len(others) + [UNFAMILIAR] * len(strays)
        return assign(pa.concat_batches([others, strays]), reason=reasons)

    def _offer(self, rows: pa.RecordBatch, margins: np.ndarray, fits: np.ndarray) -> None:
        """Offer the rows that the history has not met to both shortlists.

        Only rows that may be kept are hashed and looked up, since that costs more than an n-gram model.
        """
        is_wanted = self._uncertain.would_take(margins) | self._strays.would_take(fits)
        if not is_wanted.any():
            return
        rows = KeyMaker()(rows.filter(is_wanted))
        is_new = ~self._history.has_met(rows)
        rows = key_columns(rows, "original", "suggestion", "input_ids").filter(is_new)
        self._uncertain.add(rows, margins[is_wanted][is_new])
        self._strays.add(rows, fits[is_wanted][is_new])

    def _spread_out(self, rows: pa.RecordBatch, count: int) -> pa.RecordBatch:
        """Cluster the rows by their embeddings, and take the row nearest to each cluster's centre.

        That row's label says more about the others than the label of the most uncertain row would.
        """
        if count == 0 or len(rows) <= count:
            return rows[:count]
        embeddings = self._model.embeddings(rows["input_ids"]).astype(np.float64)
        embeddings /= np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-12)
        starts = _far_apart(embeddings, count, np.random.default_rng(self._seed))
        with warnings.catch_warnings(action="ignore"):  # An empty cluster is made up for below.
            centres, clusters = kmeans2(embeddings, embeddings[starts], minit="matrix")
        nearest_first = np.argsort(np.linalg.norm(embeddings - centres[clusters], axis=1), kind="stable")
        central = nearest_first[np.unique(clusters[nearest_first], return_index=True)[1]]
        is_central = np.isin(np.arange(len(rows)), central)
        return rows.take(np.sort(np.argsort(~is_central, kind="stable")[:count]))


def _far_apart(embeddings: np.ndarray, count: int, generator: np.random.Generator) -> list[int]:
    """Draw the starting centres as k-means++ does. SciPy's own version takes time cubic in the count."""
    chosen = [0]
    distances = np.full(len(embeddings), 2.0)
    while len(chosen) < count:
        distances = np.minimum(distances, 1 - embeddings @ embeddings[chosen[-1]]).clip(min=1e-12)
        chosen.append(int(generator.choice(len(distances), p=distances / distances.sum())))
    return chosen
