"""A model folder: Hugging Face's layout, and textprep.json with the preprocessing and the task."""

import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from textprep.data.preprocessor import Preprocessor
from textprep.errors import TextprepError
from textprep.frames.columns import Columns
from textprep.hub import ModelFiles
from textprep.steps.loading import load_tokenizer
from textprep.steps.ragged import Keep
from textprep.storage import as_record, read_json, write_json
from textprep.tasks import Task, task_of_config

FORMAT_VERSION = 1
RECORD_FILE, WEIGHTS_FILE, ONNX_FILE = "textprep.json", "model.safetensors", "model.onnx"
FILES = [RECORD_FILE, WEIGHTS_FILE, "config.json", "tokenizer.json", "tokenizer_config.json"]


@dataclass
class _Record:
    version: int
    max_length: int
    keep: Keep
    text_column: str
    pair_column: str | None
    label_columns: tuple[str, ...]
    numbered_labels: bool
    label_separator: str | None


@dataclass(frozen=True)
class ModelSpec:
    """All of a trained model but its weights. Its outputs are real scores, not standardised ones."""

    task: Task
    preprocessor: Preprocessor
    columns: Columns | None  # None for a classifier that another tool trained.

    @classmethod
    def load(cls, files: ModelFiles) -> Self:
        task = task_of_config(files.config)
        if task is None:
            raise TextprepError(
                f"{files} has no classification head. Fine-tune it first, with textprep train."
            )
        if not task.has_classes and len(task.labels) > 1:
            raise TextprepError(f"{files} predicts {len(task.labels)} scores for each row, and textprep one.")
        path = files.find(RECORD_FILE)
        record = path and as_record(_Record, read_json(path), what=path, newest=FORMAT_VERSION)
        tokenizer = load_tokenizer(files)
        if len(tokenizer.vocab) > files.config.get("vocab_size", math.inf):
            raise TextprepError(
                f"The tokenizer of {files} has more tokens than its model. Use the model's own."
            )
        if not record:
            max_length = min(filter(None, [files.token_limit, tokenizer.max_length]), default=512)
            return cls(task, Preprocessor(tokenizer, max_length, tokenizer.keep), None)
        return cls(
            replace(task, numbered=record.numbered_labels, separator=record.label_separator),
            Preprocessor(tokenizer, record.max_length, record.keep),
            Columns(record.text_column, record.pair_column, record.label_columns),
        )

    def save(self, folder: Path) -> None:
        tokenizer, max_length, keep = vars(self.preprocessor).values()
        tokenizer.save(folder, max_length=max_length, keep=keep)
        if self.columns is not None:
            columns = self.columns.text, self.columns.pair, self.columns.labels
            record = _Record(
                FORMAT_VERSION, max_length, keep, *columns, self.task.numbered, self.task.separator
            )
            write_json(folder / RECORD_FILE, asdict(record))


def onnx_file(files: ModelFiles) -> Path | None:
    """The graph, if these files are an export."""
    return files.find(ONNX_FILE) if files.folder and not files.find(WEIGHTS_FILE) else None
