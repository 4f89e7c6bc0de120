"""The settings of each command: the topics that it takes, and the checks that span several of them."""

import os
from typing import Any, ClassVar, Self

from pydantic import model_validator

from textprep.config.topics import (
    DATA_SETTINGS,
    SENTENCE_MODEL,
    STUDENT_MODEL,
    AnswerSettings,
    ColumnSettings,
    DataSettings,
    DeviceSettings,
    EncodingSettings,
    FileSettings,
    GroupSettings,
    JobSettings,
    Method,
    PromiseSettings,
    RecipeSettings,
    RenamingSettings,
    RunSettings,
    SelectionSettings,
    SpeedSettings,
    SplitSettings,
    StoppingSettings,
    TeachingSettings,
    ThresholdSettings,
    TuningSettings,
    setting,
)

_LABEL_SETTINGS = ("label_column", "task", "label_separator", "decimal")
_ALSO_FOR_NGRAMS = ("method", "class_weights", "seed", "metric", "threshold")
_ONLY_FOR_ENCODERS = (
    *(
        name
        for topic in (RecipeSettings, StoppingSettings, SpeedSettings)
        for name in topic.model_fields
        if name not in _ALSO_FOR_NGRAMS
    ),
    *("save_steps", "keep_checkpoints", "tensorboard", "layers", "ffn_width"),
)


class FitSettings(
    RunSettings, EncodingSettings, RecipeSettings, StoppingSettings, DeviceSettings, SpeedSettings
):
    """All that training needs once it has its batches."""

    @model_validator(mode="before")
    @classmethod
    def _few_shot_has_its_own_model(cls, values: Any) -> Any:
        return {"model": SENTENCE_MODEL, **values} if values.get("method") == "few-shot" else values

    @model_validator(mode="after")
    def _suits_ngrams(self) -> Self:
        """A value that equals the default is accepted, since a run's settings.json lists every setting."""
        fields = type(self).model_fields
        names = [
            f"--{name.replace('_', '-')}"
            for name in self.unused()
            if getattr(self, name) not in (fields[name].default, "cpu", "fp32")
        ]
        if names:
            raise ValueError(
                f"--method ngrams has no use for {', '.join(names)}: it fits a linear model on the CPU, and "
                "chooses its own schedule. Leave that out, or choose another --method"
            )
        return self

    def unused(self) -> list[str]:
        """Name the settings that the method has no use for."""
        if self.method != "ngrams":
            return []
        fields = type(self).model_fields
        # In `distill`, the settings for the device are the teacher's.
        for_device = () if "teacher" in fields else ("device", "precision", "tf32", "eval_batch_size")
        return [name for name in (*_ONLY_FOR_ENCODERS, *for_device) if name in fields]

    def warnings(self) -> list[str]:
        found = []
        if self.compile and self.max_length is None:
            found.append(
                "--compile with no maximum length: the compiled shapes follow the longest row, so one long "
                "row widens every batch and new data recompiles. Set --max-length to bound them."
            )
        if (self.learning_rate or 0) > 1e-3:
            found.append(
                f"A learning rate of {self.learning_rate:g} is high: 1e-5 to 1e-4 suits fine-tuning."
            )
        return found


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


class TrainSettings(DataSettings, RenamingSettings, SplitSettings, FileRunSettings):
    """Fine-tune a model on a labelled file."""


class GraphSettings(FitSettings):
    """Fine-tune a model on a user's own graph, which makes the batches."""

    unlisted = ("batch_size", "max_tokens")


class DistillSettings(TeachingSettings, SplitSettings, FileRunSettings):
    """Teach a small student from a trained model."""

    unlisted = ("task",)

    model: str = setting(
        STUDENT_MODEL,
        "The pretrained model that becomes the student. Unless you give one, textprep may choose another "
        "than the default, to suit the language and the number of labels.",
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

    unlisted = ("save_steps", "keep_checkpoints", "folds")

    method: Method = setting(
        "fine-tune", "How each trial trains: fine-tune, or few-shot for few rows or many labels."
    )

    @model_validator(mode="after")
    def _has_a_method(self) -> Self:
        if self.folds:
            raise ValueError("A search ranks its trials on dev rows, so it takes no --folds. Leave that out")
        if self.method in ("auto", "ngrams"):
            raise ValueError(f"A search takes no --method {self.method}. Give fine-tune or few-shot")
        return self


class LoadSettings(DeviceSettings):
    """Load a trained model to keep."""

    unlisted = ("quiet",)


class CompareSettings(RenamingSettings, ThresholdSettings, ColumnSettings, FileSettings, DeviceSettings):
    """Score several trained models on a file."""

    unlisted: ClassVar[tuple[str, ...]] = ("task",)


class EvaluateSettings(PromiseSettings, CompareSettings):
    """Score a trained model on a file."""

    @model_validator(mode="after")
    def _promises_at_its_own_threshold(self) -> Self:
        if self.max_error and self.threshold:
            raise ValueError("--max-error holds for the model's own threshold. Leave out --threshold")
        return self


class PredictSettings(AnswerSettings, JobSettings, EvaluateSettings):
    """Run a trained model over a file."""

    unlisted = _LABEL_SETTINGS

    @model_validator(mode="after")
    def _abstains_at_its_own_threshold(self) -> Self:
        if self.abstain and self.threshold:
            raise ValueError("--abstain holds for the model's own threshold. Leave out --threshold")
        return self


class CalibrateSettings(GroupSettings, RenamingSettings, ColumnSettings, FileSettings, DeviceSettings):
    """Calibrate a trained model on a file."""

    unlisted = ("task",)


class AuditSettings(
    EncodingSettings, RenamingSettings, SplitSettings, ColumnSettings, FileSettings, DeviceSettings
):
    """Rank a file's rows by how likely their label is wrong."""

    unlisted = ("pair_column",)

    model: str | None = setting(  # type: ignore[assignment]
        None,
        "The sentence encoder that judges the rows. "
        "Default: all-MiniLM-L6-v2, or a multilingual model if the texts are not English.",
        keyword_type="StrPath",
        min_length=1,
    )


class SelectSettings(SelectionSettings, ColumnSettings, FileSettings, DeviceSettings):
    """Choose the rows to label next."""

    unlisted = ("task", "label_separator", "decimal")


class PrepareSettings(EncodingSettings, ColumnSettings, FileSettings):
    """Tokenize a file without training."""

    unlisted: ClassVar[tuple[str, ...]] = _LABEL_SETTINGS


class InspectSettings(RenamingSettings, PrepareSettings):
    """Summarise a file as training would read it."""

    unlisted = ()
