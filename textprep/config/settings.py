"""The settings of each command: the topics that it takes, and the checks that span several of them."""

import os
from collections.abc import Mapping
from typing import ClassVar, Self

from pydantic import model_validator

from textprep.config.topics import (
    DATA_SETTINGS,
    STUDENT_MODEL,
    AnswerSettings,
    ColumnSettings,
    DataSettings,
    DeviceSettings,
    EncoderMethod,
    EncodingSettings,
    EvidenceSettings,
    FileSettings,
    FreshSettings,
    GroupSettings,
    JobSettings,
    LabelSourceSettings,
    Method,
    OutputSettings,
    PromiseSettings,
    RecallSettings,
    RecipeSettings,
    RenamingSettings,
    RunSettings,
    SeenSettings,
    SelectionSettings,
    SpeedSettings,
    SplitSettings,
    StoppingSettings,
    TeachingSettings,
    ThresholdSettings,
    TuningSettings,
    UpdateSettings,
    setting,
)

_KNOWN_TASK = {"task": "the model decides the task"}
_LABEL_MEANINGS = ("task", "label_separator", "decimal", "empty_means_none")
_NO_LABELS = dict.fromkeys(("label_column", "na_is_missing", *_LABEL_MEANINGS), "no labels are read")
_ENCODER_METHOD = setting("fine-tune", "How to train: fine-tune, or few-shot for few rows or many labels.")


class FitSettings(
    RunSettings, EncodingSettings, RecipeSettings, StoppingSettings, DeviceSettings, SpeedSettings
):
    """All that training needs once it has its batches."""


class FileRunSettings(FitSettings, ColumnSettings, FileSettings):
    """A run that reads its own data."""

    def inputs(self) -> list[list[str]]:
        return [paths for name in DATA_SETTINGS if (paths := getattr(self, name, None))]

    @model_validator(mode="after")
    def _outputs_are_not_data(self) -> Self:
        if os.path.realpath(self.out) in (
            os.path.realpath(path) for paths in self.inputs() for path in paths
        ):
            raise ValueError(
                f"{self.out} is read as data, so it cannot hold the run too. Choose another --out"
            )
        return self

    @model_validator(mode="after")
    def _stopping_has_a_score(self) -> Self:
        has_dev = any(getattr(self, name) for name in ("dev", "dev_fraction"))
        if not has_dev and (self.patience or self.target_score is not None):
            raise ValueError("--patience and --target-score need rows to score. Give --dev or --dev-fraction")
        return self


class TrainSettings(
    DataSettings,
    LabelSourceSettings,
    SeenSettings,
    UpdateSettings,
    RenamingSettings,
    SplitSettings,
    FileRunSettings,
):
    """Fine-tune a model on a labelled file."""


class GraphSettings(FitSettings):
    """Fine-tune a model on a user's own graph, which makes the batches."""

    without = dict.fromkeys(("batch_size", "max_tokens"), "give it to the graph's batch_frames")

    method: EncoderMethod = _ENCODER_METHOD


class DistillSettings(TeachingSettings, SplitSettings, FileRunSettings):
    """Teach a small student from a trained model."""

    without = _KNOWN_TASK

    model: str | None = setting(
        None,
        f"The pretrained model that becomes the student. Default: {STUDENT_MODEL}, or another model that "
        "suits the language and the number of labels.",
        keyword_type="StrPath",
        min_length=1,
    )
    method: Method = setting(
        "auto",
        "How to train the student. ngrams gives the fastest student. auto chooses few-shot for 16 labels or "
        "more, and otherwise fine-tune.",
    )


class SearchSettings(TuningSettings, TrainSettings):
    """Run many trials, and keep the best model."""

    without = dict.fromkeys(("save_steps", "keep_checkpoints"), "a trial saves no checkpoints") | {
        "folds": "a search ranks its trials on dev rows",
        "label_descriptions": "a search needs labels to rank its trials by",
        "drop_suspects": "run audit first, and search on the rows that you keep",
    }

    method: EncoderMethod = _ENCODER_METHOD


class LoadSettings(DeviceSettings):
    """Load a trained model to keep."""

    without: ClassVar = {"quiet": "a loaded model prints nothing"}


class CompareSettings(
    SeenSettings, RenamingSettings, ThresholdSettings, ColumnSettings, FileSettings, DeviceSettings
):
    """Score several trained models on a file."""

    without: ClassVar[Mapping[str, str]] = _KNOWN_TASK


class EvaluateSettings(PromiseSettings, EvidenceSettings, OutputSettings, CompareSettings):
    """Score a trained model on a file."""

    @model_validator(mode="after")
    def _promises_at_its_own_threshold(self) -> Self:
        if self.max_error and self.threshold:
            raise ValueError("--max-error holds for the model's own threshold. Leave out --threshold")
        return self


class PredictSettings(AnswerSettings, JobSettings, EvaluateSettings):
    """Run a trained model over a file."""

    without = (
        _NO_LABELS
        | {"include_seen": "every row is predicted"}
        | dict.fromkeys(EvidenceSettings.model_fields, "it is for evaluate")
    )

    @model_validator(mode="after")
    def _abstains_at_its_own_threshold(self) -> Self:
        if self.abstain and self.threshold:
            raise ValueError("--abstain holds for the model's own threshold. Leave out --threshold")
        return self


class CalibrateSettings(
    RecallSettings,
    FreshSettings,
    GroupSettings,
    OutputSettings,
    RenamingSettings,
    ColumnSettings,
    FileSettings,
    DeviceSettings,
):
    """Calibrate a trained model on a file."""

    without = _KNOWN_TASK


class AuditSettings(
    EncodingSettings,
    RenamingSettings,
    SplitSettings,
    OutputSettings,
    ColumnSettings,
    FileSettings,
    DeviceSettings,
):
    """Rank a file's rows by how likely their label is wrong."""

    without: ClassVar = {"pair_column": "audit judges single texts"}

    model: str | None = setting(
        None,
        "The sentence encoder that judges the rows. "
        "Default: all-MiniLM-L6-v2, or a multilingual model if the texts are not English.",
        keyword_type="StrPath",
        min_length=1,
    )


class SelectSettings(SelectionSettings, OutputSettings, ColumnSettings, FileSettings, DeviceSettings):
    """Choose the rows to label next."""

    without = dict.fromkeys(_LABEL_MEANINGS, "only the rows with no label are used")


class PrepareSettings(EncodingSettings, OutputSettings, ColumnSettings, FileSettings):
    """Tokenize a file without training."""

    without: ClassVar[Mapping[str, str]] = _NO_LABELS


class InspectSettings(RenamingSettings, EncodingSettings, ColumnSettings, FileSettings):
    """Summarise a file as training would read it."""
