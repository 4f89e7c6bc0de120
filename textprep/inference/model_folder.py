"""A model folder: Hugging Face's layout, and textprep.json with the preprocessing and the task."""

import math
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from textprep.base.hub import ModelFiles, read_object
from textprep.base.storage import as_record, checksum, read_json, write_json
from textprep.base.weights_file import CHECKSUM, add_checksum, read_metadata
from textprep.config.topics import KeptPart
from textprep.config.values import TextSteps
from textprep.data.folded_steps import fold_steps
from textprep.data.preprocessor import Preprocessor
from textprep.errors import TextprepError, listed
from textprep.frames.columns.choosing import Columns
from textprep.steps.loading import load_tokenizer
from textprep.tasks import Task, task_of_config
from textprep.tasks.label_map import LabelMap
from textprep.tasks.risk import RiskTable
from textprep.version import WRITTEN_BY

FORMAT_VERSION = 5
FEWEST_HELD_OUT = 100  # To tell what is usual for a model.
RECORD_FILE, WEIGHTS_FILE, ONNX_FILE = "textprep.json", "model.safetensors", "model.onnx"
FILES = [RECORD_FILE, WEIGHTS_FILE, "config.json", "tokenizer.json", "tokenizer_config.json"]
# An export has these entries in config.json. Other models have the second in the metadata of their weights.
_EXPORT_CHECKSUMS = "textprep_checksums"
_NEEDS_RECORD = "textprep_needs_record"
# These entries of the record have defaults only for the sake of earlier versions.
_REQUIRED_SINCE = {"text_steps": 2, "threshold": 2, "reads_whole_texts": 5, "prefix": 5, "lowers_case": 5}


@dataclass
class ModelRecord:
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
    na_is_missing: bool | None = None
    empty_means_none: bool | None = None
    temperature: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1.0
    risk: RiskTable | None = None
    output_labels: tuple[str, ...] = ()  # Where they differ from those in config.json.
    checksums: dict[str, str] = field(default_factory=dict)  # Of the weights that it was written for.
    reads_whole_texts: bool = False
    prefix: str = ""
    lowers_case: bool = False


@dataclass(frozen=True)
class ModelSpec:
    """All of a trained model but its weights. Its outputs are real scores, not standardised ones."""

    task: Task
    preprocessor: Preprocessor
    columns: Columns | None  # None for a classifier that another tool trained.
    needs_preprocess: bool = False  # Its training ids were not those that `preprocessor` makes.
    sureness: tuple[float, ...] = ()  # Evenly spaced quantiles of `Task.sureness` on held-out rows.
    applies_sigmoid: bool = False  # Whether the score is the sigmoid of the model's one output.
    # Only `calibrate` sets these two. The temperature is 1 wherever it has been folded into the weights.
    temperature: float = 1.0
    risk: RiskTable | None = None
    # For each of the weights' outputs, the place of its label. It is empty if they are the labels in order.
    places: tuple[int, ...] = ()

    @classmethod
    def load(cls, files: ModelFiles) -> Self:
        if graph := task_of_config(files.config) and onnx_file(files):
            _check_export(graph.parent, files.config)
        outputs = stored_outputs(files)
        if outputs is None and is_sentence_export(files):
            raise TextprepError(
                f"{files} is an export for sentence-transformers. Give the folder that it was made from."
            )
        if outputs is None:
            raise TextprepError(
                f"{files} has no classification head. Fine-tune it first, with textprep train."
            )
        task = outputs.task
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
            preprocessor = Preprocessor(tokenizer, max_length, tokenizer.keep)
            return cls(task, preprocessor, None, applies_sigmoid=_applies_sigmoid(files, task))
        if not _has_same_weights(files, record):  # What was found on held-out rows does not hold for others.
            record = replace(record, sureness=(), risk=None)
        preprocessor = Preprocessor(
            tokenizer,
            record.max_length,
            record.keep,
            record.text_steps,
            reads_whole_texts=record.reads_whole_texts,
            prefix=record.prefix,
            lowers_case=record.lowers_case,
        )
        return cls(
            task,
            preprocessor,
            Columns(record.text_column, record.pair_column, record.label_columns),
            record.needs_preprocess,
            record.sureness,
            temperature=record.temperature,
            risk=record.risk,
            places=outputs.places if record.output_labels else (),
        )

    @property
    def outputs(self) -> LabelMap:
        """The label of each of the weights' outputs."""
        return LabelMap(self.task, self.places) if self.places else LabelMap.of(self.task)

    def relabelled(self, outputs: LabelMap) -> Self:
        """Make the model answer for other labels."""
        if outputs == self.outputs:
            return self
        spec = replace(self, task=replace(outputs.task, threshold=self.task.threshold), places=outputs.places)
        # What was found on held-out rows holds only while no label is merged or dropped.
        keeps_answers = len(outputs.known) == len(self.outputs.known)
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
        """Return, for each row, the share of ordinary rows that the model is less sure of."""
        sureness, lowest = self.task.sureness(logits), self.sureness[0]
        shares = np.arange(1, len(self.sureness) + 1) / (len(self.sureness) + 1)
        # Rows below every held-out one keep their order.
        below = np.exp(np.minimum(sureness - lowest, 0))
        return (np.interp(sureness, self.sureness, shares) * below).astype(np.float32)

    @property
    def needs_record(self) -> bool:
        """Whether the model would answer differently without textprep.json."""
        preprocessor = self.preprocessor
        has_several_columns = self.columns and (self.columns.pair or "," in self.columns.text)
        return bool(
            has_several_columns
            or preprocessor.text_steps
            or preprocessor.prefix
            or preprocessor.lowers_case
            or preprocessor.keep in ("both", "all")
            or self.needs_preprocess
            or self.task.threshold not in (None, 0.5)
            or self.task.class_names
            or self.temperature != 1
            or self.places
        )

    def save(self, folder: Path) -> None:
        """Complete a folder that holds the weights and config.json.

        It gets the checksums, the tokenizer, and the record if the model has one.
        """
        checksums = _seal(folder, needs_record=self.columns is not None and self.needs_record)
        preprocessor = self.preprocessor
        preprocessor.tokenizer.save(folder, max_length=preprocessor.max_length, keep=preprocessor.side)
        if self.columns is None:
            return
        if not (self.needs_preprocess or ModelFiles.resolve(folder).is_ngrams):
            fold_steps(preprocessor, folder)
        record = ModelRecord(
            version=FORMAT_VERSION,
            max_length=preprocessor.max_length,
            keep=preprocessor.keep,
            text_column=self.columns.text,
            pair_column=self.columns.pair,
            label_columns=self.columns.labels,
            numbered_labels=self.task.numbered,
            label_separator=self.task.separator,
            text_steps=[dict(step) for step in preprocessor.text_steps],
            needs_preprocess=self.needs_preprocess,
            threshold=self.task.threshold,
            sureness=self.sureness,
            class_names=self.task.class_names,
            na_is_missing=self.task.na_is_missing,
            empty_means_none=self.task.empty_means_none,
            temperature=self.temperature,
            risk=self.risk,
            output_labels=tuple(self.task.labels[place] for place in self.places),
            checksums=checksums,
            reads_whole_texts=preprocessor.reads_whole_texts,
            prefix=preprocessor.prefix,
            lowers_case=preprocessor.lowers_case,
        )
        write_json(folder / RECORD_FILE, asdict(record) | WRITTEN_BY)


def stored_outputs(files: ModelFiles) -> LabelMap | None:
    """Return the label of each of a model's outputs, or None if the model is no classifier."""
    task = task_of_config(files.config)
    if task is None:
        return None
    record = read_record(files)
    if record is None:
        return LabelMap.of(task)
    if len(record.output_labels) not in (0, len(task.labels)):
        raise TextprepError(f"In {files}, {RECORD_FILE} does not fit config.json. Copy the folder again.")
    task = replace(
        task,
        numbered=record.numbered_labels,
        separator=record.label_separator,
        threshold=record.threshold,
        class_names=record.class_names,
        na_is_missing=record.na_is_missing,
        empty_means_none=record.empty_means_none,
    )
    return LabelMap.of(task).with_names(record.output_labels or task.labels)


def _applies_sigmoid(files: ModelFiles, task: Task) -> bool:
    """Tell whether a lone output is a logit, as transformers takes it, unless a cross-encoder says not."""
    if task.has_classes:
        return False
    stated = files.config.get("sentence_transformers")
    name = files.config.get("sbert_ce_default_activation_function")
    name = stated.get("activation_fn", name) if isinstance(stated, dict) else name
    if name is None:
        return files.config.get("problem_type") is None
    kind = str(name).rpartition(".")[2]
    if kind not in ("Sigmoid", "Identity"):
        raise TextprepError(
            f"{files} names the activation {name}, but textprep applies only Sigmoid and Identity. For the "
            "raw values, name torch.nn.Identity there instead, in the config.json of a copy of its folder."
        )
    return kind == "Sigmoid"


def read_record(files: ModelFiles) -> ModelRecord | None:
    """Read textprep.json, which only a model that textprep trained has."""
    path = files.find(RECORD_FILE)
    if path is None:
        _check_needs_no_record(files)
        return None
    stored = read_json(path)
    record = as_record(ModelRecord, stored, what=path, newest=FORMAT_VERSION)
    if lost := [
        name for name, since in _REQUIRED_SINCE.items() if record.version >= since and name not in stored
    ]:
        raise TextprepError(
            f"{path} is damaged: it has lost its {min(lost)} entry. Restore the original file."
        )
    return record


def _seal(folder: Path, *, needs_record: bool) -> dict[str, str]:
    """Make a new folder fit to be published, and return the checksums of its safetensors files."""
    config = read_object(folder / "config.json")
    config.pop("_name_or_path", None)  # transformers may have noted a local path.
    notes = {_NEEDS_RECORD: "yes" if needs_record else "no"}
    if graphs := sorted(folder.glob(f"{ONNX_FILE}*")):
        config |= {**notes, _EXPORT_CHECKSUMS: {path.name: checksum(path) for path in graphs}}
    write_json(folder / "config.json", config)
    return {path.name: add_checksum(path, notes) for path in sorted(folder.glob("*.safetensors"))}


def _check_export(folder: Path, config: dict[str, Any]) -> None:
    stated = as_record(dict[str, int], config.get(_EXPORT_CHECKSUMS, {}), what=folder / "config.json")
    for path in folder.glob(f"{ONNX_FILE}*"):
        if path.name in stated and checksum(path) != stated[path.name]:
            raise TextprepError(
                f"{path} is damaged: it does not match its checksum. Copy or download the export again. If "
                f"you changed the graph on purpose, delete {_EXPORT_CHECKSUMS} from config.json."
            )


def _check_needs_no_record(files: ModelFiles) -> None:
    """Refuse a model that has lost textprep.json, if it would answer differently without that file."""
    config = files.find("config.json")
    weights = config.parent.glob("*.safetensors") if config else []
    if any(notes.get(_NEEDS_RECORD) == "yes" for notes in [files.config, *map(read_metadata, weights)]):
        raise TextprepError(
            f"{files} has lost its {RECORD_FILE}, and would answer differently without it. Copy or download "
            "the whole folder again."
        )


def _has_same_weights(files: ModelFiles, record: ModelRecord) -> bool:
    """Tell whether the weights are those that the record was written for, and not further-trained ones."""
    for name, expected in record.checksums.items():
        path = files.find(name)
        if path is None or read_metadata(path).get(CHECKSUM) != expected:
            return False
    return True


def weight_files(files: ModelFiles) -> list[Path]:
    """Return the files of the weights of a model that has been loaded, and so downloaded."""
    config = files.find("config.json")
    assert config
    return sorted(config.parent.glob(f"{ONNX_FILE}*" if onnx_file(files) else "*.safetensors"))


def is_sentence_export(files: ModelFiles) -> bool:
    return bool(files.find("modules.json") and files.find(RECORD_FILE)) and not task_of_config(files.config)


def onnx_file(files: ModelFiles) -> Path | None:
    """Return the graph, if these files are an export."""
    has_weights = files.find(WEIGHTS_FILE) or files.find(f"{WEIGHTS_FILE}.index.json")
    if has_weights or not (graph := files.find(ONNX_FILE)):
        return None
    files.find(f"{ONNX_FILE}.data")  # A large graph's weights must be downloaded beside it.
    return graph
