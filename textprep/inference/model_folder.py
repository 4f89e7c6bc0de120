"""A model folder: Hugging Face's layout, and textprep.json with the preprocessing and the task."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from textprep.config.text_steps import describe_steps
from textprep.config.topics import KeptPart
from textprep.config.values import TextSteps
from textprep.data.preprocessor import Preprocessor
from textprep.errors import TextprepError, listed
from textprep.frames.columns.choosing import Columns
from textprep.hub import ModelFiles
from textprep.steps.loading import load_tokenizer
from textprep.storage import as_record, read_json, write_json
from textprep.tasks import Task, task_of_config
from textprep.tasks.relabelling import DROPPED, renamed, with_labels
from textprep.tasks.risk import RiskTable
from textprep.version import WRITTEN_BY

logger = logging.getLogger(__name__)

# A folder gets the lowest version that reads it rightly, so that it opens in as many releases as it can.
FORMAT_VERSION = 4
FEWEST_HELD_OUT = 100  # To tell what is usual for a model.
RECORD_FILE, WEIGHTS_FILE, ONNX_FILE = "textprep.json", "model.safetensors", "model.onnx"
FILES = [RECORD_FILE, WEIGHTS_FILE, "config.json", "tokenizer.json", "tokenizer_config.json"]


@dataclass
class Record:
    version: int
    max_length: int
    keep: KeptPart
    text_column: str
    pair_column: str | None
    label_columns: tuple[str, ...]
    numbered_labels: bool
    label_separator: str | None
    text_steps: TextSteps = field(default_factory=list)
    needs_preprocess: bool = False
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
    sureness: tuple[float, ...] = ()
    class_names: tuple[str, ...] = ()
    temperature: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1.0
    risk: RiskTable | None = None
    output_labels: tuple[str, ...] = ()  # Where they differ from those in config.json.


@dataclass(frozen=True)
class ModelSpec:
    """All of a trained model but its weights. Its outputs are real scores, not standardised ones."""

    task: Task
    preprocessor: Preprocessor
    columns: Columns | None  # None for a classifier that another tool trained.
    needs_preprocess: bool = False  # Its training ids were not those that `preprocessor` makes.
    sureness: tuple[float, ...] = ()  # Evenly spaced quantiles of `Task.sureness` on held-out rows.
    applies_sigmoid: bool = False  # Whether the score is the sigmoid of the model's one output.
    is_ngrams: bool = False
    # Only `calibrate` sets these two. A run folds its temperature into the weights.
    temperature: float = 1.0
    risk: RiskTable | None = None
    # For each of the weights' outputs, the place of its label. It is empty if they are the labels in order.
    places: tuple[int, ...] = ()

    @classmethod
    def load(cls, files: ModelFiles) -> Self:
        task = task_of_config(files.config)
        if task is None:
            raise TextprepError(
                f"{files} has no classification head. Fine-tune it first, with textprep train."
            )
        if not task.has_classes and len(task.labels) > 1:
            raise TextprepError(
                f"{files} predicts {len(task.labels)} values for each row, but textprep supports only "
                "regression models that predict one value."
            )
        if repeated := [name for name, count in Counter(task.labels).items() if count > 1]:
            raise TextprepError(
                f"{files} gives the name {listed(repeated)} to more than one output. In a copy of its "
                "folder, give each output a name of its own, under id2label in config.json."
            )
        record = read_record(files)
        tokenizer = load_tokenizer(files)
        if len(tokenizer.vocab) > files.config.get("vocab_size", math.inf):
            raise TextprepError(
                f"The tokenizer of {files} has more tokens than its model. Use the tokenizer that the model "
                "was trained with."
            )
        if not record:
            max_length = min(filter(None, [files.token_limit, tokenizer.max_length]), default=512)
            return cls(
                task,
                Preprocessor(tokenizer, max_length, tokenizer.keep),
                None,
                applies_sigmoid=_applies_sigmoid(files, task),
            )
        spec = cls(
            replace(
                task,
                numbered=record.numbered_labels,
                separator=record.label_separator,
                threshold=record.threshold,
                class_names=record.class_names,
            ),
            Preprocessor(tokenizer, record.max_length, record.keep, record.text_steps),
            Columns(record.text_column, record.pair_column, record.label_columns),
            record.needs_preprocess,
            record.sureness,
            is_ngrams=files.is_ngrams,
            temperature=record.temperature,
            risk=record.risk,
        )
        if not record.output_labels:
            return spec
        relabelled, places = with_labels(spec.task, _stored_labels(task, record, files))
        return replace(spec, task=relabelled, places=tuple(places))

    @property
    def output_count(self) -> int:
        return len(self.places or self.task.labels)

    def with_renamed_labels(self, new_names: Mapping[str, str]) -> Self:
        task, places = renamed(self.task, new_names)
        if task is self.task:
            return self
        task.check_labels()
        return self.for_labels_of(task, places)

    def for_labels_of(self, task: Task, places: Sequence[int]) -> Self:
        """Make the model answer for another task, in which its own labels have these places."""
        own = self.places or range(len(self.task.labels))
        new = tuple(DROPPED if place == DROPPED else places[place] for place in own)
        spec = replace(self, task=replace(task, threshold=self.task.threshold), places=new)
        # What was found on held-out rows holds only while the answers stay the same.
        keeps_answers = DROPPED not in places and len(set(places)) == len(places)
        return spec if keeps_answers else replace(spec, sureness=(), risk=None)

    def check_can_abstain(self) -> None:
        self.task.check_has_probabilities("--abstain")
        if not self.sureness:
            raise TextprepError(
                "--abstain compares each row with the model's dev rows, but this model has no record of "
                f"how sure it was of its dev rows. Run textprep calibrate on labelled rows that the model "
                f"has not seen, or train it again with {FEWEST_HELD_OUT} or more dev rows."
            )

    def sureness_at(self, share: float) -> float:
        """Return the sureness that this share of the held-out rows fell below."""
        shares = np.arange(1, len(self.sureness) + 1) / (len(self.sureness) + 1)
        return float(np.interp(share, shares, self.sureness))

    def confidence(self, logits: np.ndarray) -> np.ndarray:
        """For each row, the share of ordinary rows that the model is less sure of."""
        sureness, lowest = self.task.sureness(logits), self.sureness[0]
        shares = np.arange(1, len(self.sureness) + 1) / (len(self.sureness) + 1)
        # Rows below every held-out one keep their order.
        below = np.exp(np.minimum(sureness - lowest, 0))
        return (np.interp(sureness, self.sureness, shares) * below).astype(np.float32)

    def save(self, folder: Path, *, sentence_pooling: str | None) -> None:
        max_length, keep, steps = (
            self.preprocessor.max_length,
            self.preprocessor.keep,
            self.preprocessor.text_steps,
        )
        self.preprocessor.tokenizer.save(folder, max_length=max_length, keep=self.preprocessor.side)
        if self.columns is None:
            return
        record: dict[str, Any] = {
            "version": 1,
            "max_length": max_length,
            "keep": keep,
            "text_column": self.columns.text,
            "pair_column": self.columns.pair,
            "label_columns": self.columns.labels,
            "numbered_labels": self.task.numbered,
            "label_separator": self.task.separator,
        }
        added = {"text_steps": list(steps), "needs_preprocess": self.needs_preprocess}
        needs_version_4 = self.is_ngrams or self.risk or self.places or self.temperature != 1
        is_new = sentence_pooling or keep == "all" or self.task.threshold not in (None, 0.5)
        if is_new or needs_version_4 or any(added.values()) or self.columns.needs_version_2:
            record |= {"version": 2, **added, "threshold": self.task.threshold}
        if sentence_pooling == "first":
            record["version"] = 3
        if needs_version_4:
            record |= {"version": 4, "temperature": self.temperature, "risk": self.risk and asdict(self.risk)}
            record["output_labels"] = [self.task.labels[place] for place in self.places]
        # No prediction depends on these, so they need no new version.
        optional = {"sureness": self.sureness, "class_names": self.task.class_names, **WRITTEN_BY}
        write_json(folder / RECORD_FILE, record | {name: value for name, value in optional.items() if value})
        if keep == "all":
            logger.info("Only textprep reads long texts in windows. transformers will cut them.")
        if steps and not self.is_ngrams:
            logger.warning(
                "The text steps (%s) are saved with the model, but only textprep applies them. "
                "Apply them yourself before you use transformers' pipeline or tokenizer.",
                describe_steps(steps),
            )


def output_task(files: ModelFiles) -> tuple[Task | None, list[int]]:
    """Return a model's task without loading its tokenizer, and the place of each output's label."""
    task = task_of_config(files.config)
    if task is None:
        return None, []
    record = read_record(files)
    if record is None:
        return renamed(task, {})
    return with_labels(replace(task, class_names=record.class_names), _stored_labels(task, record, files))


def _stored_labels(task: Task, record: Record, files: ModelFiles) -> Sequence[str]:
    if len(record.output_labels) not in (0, len(task.labels)):
        raise TextprepError(f"In {files}, {RECORD_FILE} does not fit config.json. Copy the folder again.")
    return record.output_labels or task.labels


def _applies_sigmoid(files: ModelFiles, task: Task) -> bool:
    """transformers' pipeline takes a lone output for a logit, and a cross-encoder may name its activation."""
    if task.has_classes:
        return False
    stated = files.config.get("sentence_transformers")
    name = files.config.get("sbert_ce_default_activation_function")
    name = stated.get("activation_fn", name) if isinstance(stated, dict) else name
    if name is None:
        return files.config.get("problem_type") is None
    if not str(name).endswith(("Sigmoid", "Identity")):
        logger.warning(
            "%s names the activation %s, which textprep does not apply to the predicted values.", files, name
        )
    return str(name).endswith("Sigmoid")


def read_record(files: ModelFiles) -> Record | None:
    """Read textprep.json, which only a model that textprep trained has."""
    path = files.find(RECORD_FILE)
    if path is None:
        return None
    stored = read_json(path)
    record = as_record(Record, stored, what=path, newest=FORMAT_VERSION)
    if record.version > 1 and (lost := {"text_steps", "threshold"} - stored.keys()):
        raise TextprepError(
            f"{path} is damaged: it has lost its {min(lost)} entry. Restore the original file."
        )
    return record


def weight_files(files: ModelFiles) -> list[Path]:
    """Those of a model that has been loaded, and so downloaded."""
    config = files.find("config.json")
    assert config
    return sorted(config.parent.glob(f"{ONNX_FILE}*" if onnx_file(files) else "*.safetensors"))


def onnx_file(files: ModelFiles) -> Path | None:
    """The graph, if these files are an export."""
    if (
        files.find(WEIGHTS_FILE)
        or files.find(f"{WEIGHTS_FILE}.index.json")
        or not (graph := files.find(ONNX_FILE))
    ):
        return None
    files.find(f"{ONNX_FILE}.data")  # A large graph's weights must be downloaded beside it.
    return graph
