"""A model folder: Hugging Face's layout, and textprep.json with the preprocessing and the task."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError

from textprep.app.encoder import Encoder
from textprep.app.run_folder import RunFolder
from textprep.errors import TextprepError
from textprep.frames.columns import Columns
from textprep.frames.labels import Kind, Task
from textprep.hub import find_file, model_folder, read_config, token_limit
from textprep.model.classifier import Classifier, Runnable
from textprep.model.loading import load_classifier
from textprep.model.onnx import FILE as ONNX_FILE
from textprep.model.onnx import OnnxModel
from textprep.steps.loading import load_tokenizer
from textprep.storage import StrPath, check_version, read_json, write_json

FORMAT_VERSION = 1
_FILE = "textprep.json"
_PROBLEM_TYPES: dict[Kind, str] = {
    "classification": "single_label_classification",
    "multi-label": "multi_label_classification",
    "regression": "regression",
}


@dataclass(frozen=True)
class SavedModel:
    model: Runnable
    encoder: Encoder
    task: Task
    columns: Columns | None  # None for a classifier that another tool trained.

    @classmethod
    def load(cls, source: StrPath) -> Self:
        task = stored_task(source)
        if task is None:
            raise TextprepError(
                f"{source} has no classification head. Fine-tune it first, with textprep train."
            )
        if task.kind == "regression" and len(task.labels) > 1:
            raise TextprepError(
                f"{source} predicts {len(task.labels)} scores for each row, and textprep one."
            )
        tokenizer, record = load_tokenizer(source), _read_record(source)
        if len(tokenizer.vocab) > read_config(source)["vocab_size"]:
            raise TextprepError(
                f"The tokenizer of {source} has more tokens than its model. Use the model's own."
            )
        if record:
            encoder = Encoder(tokenizer, record["max_length"], record["keep"])
            columns = Columns(record["text_column"], record["pair_column"], tuple(record["label_columns"]))
        else:
            limits = [token_limit(read_config(source)), tokenizer.max_length]
            encoder, columns = Encoder(tokenizer, min(filter(None, limits), default=512), "head"), None
        folder = model_folder(source)
        if folder and (folder / ONNX_FILE).is_file() and not (folder / "model.safetensors").exists():
            return cls(
                OnnxModel(folder / ONNX_FILE, separator_id=_separator_id(encoder)), encoder, task, columns
            )
        return cls(load_model(source, task, encoder, keep_head=True), encoder, task, columns)

    def save(self, run: RunFolder) -> None:
        assert isinstance(self.model, Classifier)
        task = self.task
        config = {
            "id2label": dict(enumerate(task.labels)),
            "label2id": {label: number for number, label in enumerate(task.labels)},
            "problem_type": _PROBLEM_TYPES[task.kind],
        }
        try:
            with run.writing(run.model) as draft:
                draft.mkdir()
                self.model.export(draft, config)
                self.save_preprocessing(draft)
                # safetensors makes its file private, unlike the rest of the folder.
                (draft / "model.safetensors").chmod((draft / _FILE).stat().st_mode)
        except (OSError, SafetensorError) as error:
            raise SaveError(
                f"Cannot write the model to {run.model}: {error}. Make room, then --resume."
            ) from error

    def save_preprocessing(self, folder: Path) -> None:
        encoder = self.encoder
        encoder.tokenizer.save(folder, max_length=encoder.max_length, keep=encoder.keep)
        if self.columns is None:
            return
        record = {
            "version": FORMAT_VERSION,
            "max_length": encoder.max_length,
            "keep": encoder.keep,
            "text_column": self.columns.text,
            "pair_column": self.columns.pair,
            "label_columns": self.columns.labels,
            "numbered_labels": self.task.numbered,
            "label_separator": self.task.separator,
        }
        write_json(folder / _FILE, record)


class SaveError(TextprepError):
    """The training went well, but its model could not be written."""


def load_model(
    source: StrPath, task: Task, encoder: Encoder, *, keep_head: bool, dropout: float | None = None
) -> Classifier:
    return load_classifier(
        os.fspath(source),
        len(task.labels),
        keep_head=keep_head,
        dropout=dropout,
        separator_id=_separator_id(encoder),
    )


def stored_task(source: StrPath) -> Task | None:
    """The task of a model's head, or None if it has none. Its outputs are real scores, not standardised."""
    config = read_config(source)
    if not any(name.endswith("ForSequenceClassification") for name in config.get("architectures") or []):
        return None
    names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
    labels = tuple(str(names[number]) for number in sorted(names, key=int))
    kinds = {problem: kind for kind, problem in _PROBLEM_TYPES.items()}
    task = Task(
        kinds.get(config.get("problem_type", ""), "classification" if labels[1:] else "regression"), labels
    )
    if record := _read_record(source):
        return replace(task, numbered=record["numbered_labels"], separator=record["label_separator"])
    return replace(task, numbered=True)


def _separator_id(encoder: Encoder) -> int | None:
    return encoder.tokenizer.eos_id if encoder.tokenizer.marks_second_text else None


def _read_record(source: StrPath) -> dict[str, Any] | None:
    path = find_file(source, _FILE)
    if path is None:
        return None
    record = read_json(path)
    check_version(record.get("version"), newest=FORMAT_VERSION, what=f"The model {source}")
    return record
