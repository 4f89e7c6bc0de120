"""A trained model at work on a stream of rows."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from textprep.base.conversion import as_table, is_table
from textprep.base.hub import ModelFiles
from textprep.base.notices import row_logger
from textprep.base.progress import RowProgress, row_progress
from textprep.batching.plan import plan_batches
from textprep.config.settings import PredictSettings
from textprep.config.text_steps import as_text_steps, describe_steps
from textprep.config.topics import DeviceSettings, FileSettings
from textprep.data.inputs import Input, blank_rows
from textprep.data.opening import InputOptions
from textprep.data.preprocessor import LengthCounts, unpadded_ids
from textprep.data.splits.history import History
from textprep.data.splits.key_cache import weights_checksum
from textprep.data.text_steps import step_functions
from textprep.errors import TextprepError, require_torch
from textprep.frames.origin import without_origin
from textprep.frames.tally import Tally
from textprep.inference.backend import Backend, batching_options, run_in_windows
from textprep.inference.explaining import Explainer
from textprep.inference.fallback import Fallback
from textprep.inference.journal import Journal
from textprep.inference.model_folder import ModelSpec, onnx_file
from textprep.inference.onnx_backend import OnnxBackend
from textprep.inference.scorer import Scorer
from textprep.inference.unsure import UnsureRows
from textprep.steps.columns import assign
from textprep.steps.ragged import Ragged
from textprep.tasks import Outcomes
from textprep.tasks.cells import UnknownClassError, targets_as_column, targets_as_numpy

if TYPE_CHECKING:
    from textprep.model.classifier import Classifier
    from textprep.model.devices import Hardware

_call_logger = row_logger(f"{__name__}.calls")

Preprocess = Callable[[pa.RecordBatch], Any]
_PART_ROWS = 2048  # A stopped job loses at most one part, which takes an encoder about a minute on a CPU.


@dataclass(frozen=True)
class Predictor:
    spec: ModelSpec
    backend: Backend
    files: ModelFiles  # Where its first weights came from.
    batch_size: int | None = None
    preprocess: Preprocess | None = None  # A user's frame function, in place of the model's preprocessor.
    on_rows: RowProgress | None = None  # It is told of each batch that is finished.
    report_cuts: Callable[[LengthCounts], None] = LengthCounts.report
    checksum: str | None = None  # That of the weights when they were loaded.

    @classmethod
    def load(
        cls,
        files: ModelFiles,
        settings: DeviceSettings,
        hardware: "Hardware | None" = None,
        *,
        text_steps: Any = None,
        preprocess: Preprocess | None = None,
        may_add_steps: bool = False,
    ) -> Self:
        """Load a model onto the device that the settings name, or onto `hardware`, which a run has chosen.

        With `may_add_steps`, a model that was trained without text steps takes any that are given.
        """
        spec = ModelSpec.load(files)
        if preprocess is None:
            spec = _with_text_steps(spec, text_steps, files, may_add_steps)
        elif text_steps is not None or not callable(preprocess):
            raise TextprepError(
                "preprocess must be a function that takes a frame, and it replaces text_steps. Give either "
                "preprocess or text_steps, not both."
            )
        backend = _backend(files, spec, settings, hardware)
        _call_logger.info("Running %s on %s.", files, backend)
        return cls(
            spec, backend, files, settings.eval_batch_size, preprocess, checksum=weights_checksum(files)
        )

    def input_options(self, settings: FileSettings) -> InputOptions:
        """Return how to read rows for this model: by its task, and from the columns that it learnt from."""
        task = self.spec.task
        return InputOptions.of(settings, task=task.kind, trained=task, like=self.spec.columns)

    @property
    def history(self) -> History:
        """The rows that the model has met, even if its folder has been replaced since it was loaded."""
        if self.checksum and self.checksum != weights_checksum(self.files):
            return History.of_weights(self.checksum)
        return History.of(self.files)

    def ids_of(self, source: Input, frame: pa.RecordBatch) -> pa.Array:
        """Return the ids that the model gets for these rows, none of which is blank."""
        if self.preprocess:
            return self._ids_by(self.preprocess, without_origin(frame), source.texts(frame))
        return self.spec.preprocessor(source.texts(frame))

    def encode(self, texts: list[pa.Array]) -> pa.Array:
        """Return the ids of one column of texts, or of a pair of columns, and report any that are cut."""
        lengths = LengthCounts.of(self.spec.preprocessor.given(pairs=len(texts) > 1))
        lengths.add(ids := self.spec.preprocessor(texts))
        self.report_cuts(lengths)
        return ids

    def logits(self, ids: pa.Array) -> np.ndarray:
        logits = self._outputs(ids, embeddings=False)
        if self.spec.places:
            logits = self.spec.outputs.logits(logits)
        if self.spec.temperature != 1:
            logits = logits / self.spec.temperature
        return np.exp(-np.logaddexp(0, -logits)) if self.spec.applies_sigmoid else logits

    def embeddings(self, ids: pa.Array) -> np.ndarray:
        return self._outputs(ids, embeddings=True)

    def _outputs(self, ids: pa.Array, *, embeddings: bool) -> np.ndarray:
        """Run the rows, and return their outputs in input order, though rows of like length go together."""
        if not len(ids):
            return np.empty((0, len(self.spec.outputs.places)), np.float32)
        # For one text, planning would take as long as a small model does.
        plan = self._plan(ids) if len(ids) > 1 and self.backend.batching != "any" else []
        batches = (Ragged.of(part, "Prediction", "ids") for part in (map(ids.take, plan) if plan else [ids]))
        parts: list[Any] = []
        for result in run_in_windows(
            self.backend, batches, self.spec.preprocessor.windows, embeddings=embeddings
        ):
            parts.append(result.embeddings if embeddings else result.logits)
            if self.on_rows:
                self.on_rows(len(result.logits))
        outputs = np.concatenate(parts)[np.concatenate(plan).argsort()] if plan else parts[0]
        if not np.isfinite(outputs).all():
            raise TextprepError(
                "The model's outputs are not finite. Its weights may be damaged, so copy or download the "
                "model again. If the model runs in fp16, the outputs may have overflowed instead: use "
                "--precision fp32."
            )
        return outputs

    def _plan(self, ids: pa.Array) -> list[np.ndarray]:
        longest = self.spec.preprocessor.max_length
        lengths = ids.value_lengths().to_numpy()
        if self.spec.preprocessor.keep == "all":
            lengths = np.minimum(lengths, longest)
        longest = max(longest, int(lengths.max()))  # A user's own function may give longer rows.
        options = batching_options(
            on_cpu=self.backend.on_cpu, batch_size=self.batch_size, longest_row=longest
        )
        if self.backend.batching == "equal lengths":
            options["buckets"] = 1
        return plan_batches(lengths, **options)

    @contextmanager
    def showing_progress(self, total: int | None) -> Iterator[Self]:
        with row_progress(total) as advance:
            yield replace(self, on_rows=advance)

    def predict(
        self,
        source: Input,
        options: PredictSettings,
        *,
        scorer: Scorer | None = None,
        journal: Journal | None = None,
        fallback: Fallback | None = None,
    ) -> Iterator[pa.RecordBatch]:
        """Give one row for each input row: its own columns, then the task's answers."""
        unsure = UnsureRows(self.spec, abstain=options.abstain, max_error=options.max_error)
        if fallback:
            unsure.check_has_rule("--fallback")
        explain = options.explain
        if explain and self.preprocess:
            raise TextprepError("explain changes the texts, so it cannot be used with your own preprocess.")
        for frame, blank, ids in self._encoded(source):
            compute = partial(
                self._results, ids, source.texts(frame.filter(~blank)) if explain else [], explain
            )
            results = journal.part(compute) if journal else compute()
            if journal and journal.is_replaying and self.on_rows:
                self.on_rows.skip(len(results))
            logits = targets_as_numpy(results["logits"])
            if scorer is not None:
                scorer.add_labelled(frame.filter(~blank), logits)
            answers = self.spec.task.answers(logits, options.top_k)
            added = unsure.columns(logits) | {name: results[name] for name in results.schema.names[1:]}
            if added:
                answers = assign(answers, **added)
            if fallback:
                answers = fallback.route(answers, source.texts(frame.filter(~blank)))
            if blank.any():
                answers = answers.take(pa.array((~blank).cumsum() - 1, mask=blank))
            yield side_by_side(without_origin(frame), answers)
        unsure.report_drift()
        if fallback:
            fallback.report()

    def _results(self, ids: pa.Array, texts: list[pa.Array], explain: int | None) -> pa.RecordBatch:
        """Do the slow part of predicting, which is what a journal keeps."""
        if not explain:
            return pa.record_batch({"logits": targets_as_column(self.logits(ids))})
        logits = replace(self, on_rows=None).logits(ids)  # Nearly all the time goes to explaining.
        words = self.explainer.columns(texts, explain, self.on_rows)
        return pa.record_batch({"logits": targets_as_column(logits), **words})

    @property
    def explainer(self) -> Explainer:
        return Explainer(self.spec.task, self.spec.preprocessor, replace(self, on_rows=None).logits)

    def probabilities(self, source: Input) -> Iterator[np.ndarray]:
        for _, blank, ids in self._encoded(source):
            rows = np.full((len(blank), len(self.spec.task.labels)), np.nan, np.float32)
            rows[~blank] = self.spec.task.probabilities(self.logits(ids))
            yield rows

    def evaluate(self, source: Input, on_logits: Callable[[np.ndarray], None] | None = None) -> Outcomes:
        """Compare the answers with the labels. `on_logits` sees the logits, which are too large to keep."""
        scorer = Scorer(self.spec.task, source)
        for frame, blank, ids in self._encoded(source):
            # The labels first, so that an unknown one is refused before the model spends its time.
            try:
                known, targets = scorer.targets_of(frame.filter(~blank))
            except UnknownClassError as error:
                advice = "If the label has a new name, pass --rename-labels OLD=NEW."
                raise UnknownClassError(f"{error} {advice}") from None
            scorer.add(logits := self.logits(ids.filter(known)), targets)
            if on_logits:
                on_logits(logits)
        return scorer.outcomes()

    def _encoded(self, source: Input) -> Iterator[tuple[pa.RecordBatch, np.ndarray, pa.Array]]:
        """Give each frame, which of its rows are blank, and the ids of the others."""
        preprocessor = self.spec.preprocessor.given(pairs=source.columns.pair is not None)
        most_rows = self.spec.task.rows_at_once
        if self.backend.on_cpu and self.backend.batching != "any":
            most_rows = min(most_rows, _PART_ROWS)
        empty, lengths = Tally(), LengthCounts.of(preprocessor)
        for whole in source.frames:
            for frame in (whole.slice(start, most_rows) for start in range(0, len(whole) or 1, most_rows)):
                texts = source.texts(frame)
                blank = blank_rows(texts)
                if blank.any():
                    empty.add(frame, blank)
                    texts = [column.filter(~blank) for column in texts]
                if self.preprocess is None or blank.all():
                    lengths.add(ids := preprocessor(texts))
                else:
                    ids = self._ids_by(self.preprocess, without_origin(frame).filter(~blank), texts)
                yield frame, blank, ids
        empty.report("with no text got no prediction")
        self.report_cuts(lengths)

    def _ids_by(self, preprocess: Preprocess, frame: pa.RecordBatch, texts: list[pa.Array]) -> pa.Array:
        """Run the user's function. The frame also gets `text` and `pair`, as a graph usually calls them."""
        named = {n: c for n, c in zip(("text", "pair"), texts, strict=False) if n not in frame.schema.names}
        result = preprocess(assign(frame, **named))
        table = as_table(result) if is_table(result) else pa.table({})
        if "input_ids" not in table.column_names or len(table) != len(frame):
            raise TextprepError(
                "preprocess must return a frame with `input_ids`, and with one row for each row that it "
                "was given."
            )
        ids = unpadded_ids(table)
        preprocessor = self.spec.preprocessor
        limit = preprocessor.longest_row if preprocessor.windows else self.files.token_limit or math.inf
        if ids.lengths.min() < 1 or ids.lengths.max() > limit:
            raise TextprepError(f"preprocess must give each row from 1 to {limit} ids. Truncate them.")
        if ids.codes.min() < 0 or ids.codes.max() >= self.files.config.get("vocab_size", math.inf):
            raise TextprepError("preprocess gave ids that the model lacks. Use the model's own tokenizer.")
        return ids.to_arrow()


def load_weights(files: ModelFiles, spec: ModelSpec) -> "Classifier":
    from textprep.model.loading import load_classifier  # Only now, since an export needs no torch.

    separator_id = spec.preprocessor.separator_id
    return load_classifier(files, len(spec.outputs.places), keep_head=True, separator_id=separator_id).eval()


def _with_text_steps(spec: ModelSpec, given: Any, files: ModelFiles, may_add_steps: bool) -> ModelSpec:
    """Fill the user's own functions into the stored text steps, and refuse other steps.

    A model whose preprocessing is not on record takes the given steps as they are.
    """
    steps = stored = [dict(step) for step in spec.preprocessor.text_steps]
    if given is not None:
        try:
            steps = as_text_steps(given)
        except ValueError as error:
            raise TextprepError(f"text_steps: {error}.") from None
    is_on_record = stored or not (spec.columns is None or spec.needs_preprocess or may_add_steps)
    if steps != stored and is_on_record:
        raise TextprepError(
            f"{files} was trained with other text steps ({describe_steps(stored)}), or with other arguments. "
            "Pass the list that it was trained with. To read texts in another way, pass preprocess=FUNCTION."
        )
    if spec.needs_preprocess and steps == stored:
        raise TextprepError(
            f"{files} was trained on token ids that a function of your graph made, and that function is not "
            "stored. In Python, pass it as preprocess=FUNCTION to load_model, predict, evaluate or compare. "
            "For other uses, train again, and give fit the graph's text_steps, max_length and keep."
        )
    step_functions(steps)
    return replace(spec, preprocessor=replace(spec.preprocessor, text_steps=steps))


def _backend(
    files: ModelFiles, spec: ModelSpec, settings: DeviceSettings, hardware: "Hardware | None"
) -> Backend:
    """Load the back end that the files call for. Only torch's can use another device than the CPU.

    Each is imported only now, since each is slow to import.
    """
    graph = None if files.is_ngrams else onnx_file(files)
    if files.is_ngrams:
        from textprep.inference.ngram_backend import NgramBackend
        from textprep.ngram_model.model import NgramModel

        return NgramBackend(NgramModel.load(files, len(spec.outputs.places)))
    if graph:
        preprocessor = spec.preprocessor
        return OnnxBackend(graph, pad_id=preprocessor.pad_id, separator_id=preprocessor.separator_id)
    require_torch(f"Running {files}", alternative="An export from textprep export runs without it.")
    from textprep.inference.torch_backend import TorchBackend
    from textprep.model.devices import Hardware

    hardware = hardware or Hardware.choose(settings)
    with hardware.in_use(advice="Use --device cpu."):
        return TorchBackend(load_weights(files, spec).to(hardware.device), hardware)


def side_by_side(inputs: pa.RecordBatch, answers: pa.RecordBatch) -> pa.RecordBatch:
    """Join the columns. An input column that has the name of an answer is kept, as `input_NAME`."""
    ours, names = set(answers.schema.names), []
    taken = {*inputs.schema.names, *ours}
    for name in inputs.schema.names:
        if name in ours:
            while name in taken:
                name = f"input_{name}"
        names.append(name)
    return pa.record_batch([*inputs.columns, *answers.columns], names=[*names, *answers.schema.names])
