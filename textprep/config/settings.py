"""Every setting, by topic. A topic's docstring is its heading in `--help`."""

import os
from collections.abc import Mapping
from typing import Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from textprep.config.values import NewNames, Paths, TextSteps, Weights

DEFAULT_MODEL = "FacebookAI/roberta-base"
SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
STUDENT_MODEL, STUDENT_LAYERS, STUDENT_FFN_WIDTH = "intfloat/e5-small-v2", 9, 640
DEFAULT_LEARNING_RATE = 3e-5
DEFAULT_MAX_LENGTH = 256
MOST_WINDOWS = 16
DEFAULT_TRIALS = 20
DATA_SETTINGS = ("train", "texts", "dev", "test")

Method = Literal["fine-tune", "few-shot", "auto"]
TaskKind = Literal["classification", "multi-label", "regression"]
Metric = Literal[
    "accuracy", "macro_f1", "micro_f1", "average_precision", "matthews", "pearson", "spearman", "rmse", "loss"
]
KeptPart = Literal["head", "tail", "both", "all"]


def setting(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _tidy(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        kinds = get_args(annotation) or (annotation,)
        if isinstance(value, bool) and bool not in kinds:
            raise ValueError("it is not a yes-or-no setting")
        # The way to undo a file's value with a flag.
        if isinstance(value, str) and value.lower() == "none" and type(None) in kinds and str not in kinds:
            return None
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    def warnings(self) -> list[str]:
        """What is allowed, but probably not meant."""
        return []

    def topic(self, topic: type["Settings"]) -> Mapping[str, Any]:
        return {name: getattr(self, name) for name in topic.model_fields}


class DataSettings(Settings):
    """Data"""

    train: Paths = setting(..., "Labelled rows: files, globs, folders, or - for standard input.")
    dev: Paths | None = setting(None, "Rows to evaluate on. Without it, some of --train is held out.")
    test: Paths | None = setting(None, "Rows to predict at the end, into predictions.csv.")
    dev_fraction: float = setting(0.1, "The share held out, up to 50,000 rows. 0 holds none out.", ge=0, lt=1)
    rename_labels: NewNames | None = setting(
        None, "Rename or merge labels as they are read, as in 0=negative,1=positive."
    )


class SplitSettings(Settings):
    """Groups and time"""

    group_column: str | None = setting(
        None, "Rows that share its value are held out together, or not at all."
    )
    time_column: str | None = setting(None, "Rows are held out by this column's time, and not at random.")


class ColumnSettings(Settings):
    """Columns and labels (detected unless given)"""

    text_column: str | None = setting(
        None, "A name, a path such as data.text, or a number from 1. Join several with commas."
    )
    pair_column: str | None = setting(None, "The second text of a pair.")
    label_column: str | None = setting(None, "One column, or several 0/1 columns joined by commas.")
    task: TaskKind | None = setting(None, "What the labels are.")
    label_separator: str | None = setting(None, "The separator between labels in one cell.", min_length=1)
    decimal: Literal[".", ","] | None = setting(None, "The decimal mark in scores.")


class FileSettings(Settings):
    """Reading files (detected unless given)"""

    format: str | None = setting(
        None,
        "csv, tsv, jsonl, json, parquet, arrow, xlsx, lines, fasttext, label-first, label-last "
        "or single-quoted.",
    )
    delimiter: str | None = setting(None, "The character between cells, or tab.")
    encoding: str | None = setting(None, "Such as utf-8 or cp1252.")
    header: bool | None = setting(None, "Whether the first row names the columns.")
    quoted: bool | None = setting(None, "Whether quotation marks enclose cells.")
    skip_lines: int | None = setting(None, "Lines to skip at the top.", ge=0)
    sheet: str | None = setting(None, "A workbook's sheet.")


class EncodingSettings(Settings):
    """Model and tokens"""

    model: str = setting(DEFAULT_MODEL, "A name on the Hugging Face hub, or a folder.", min_length=1)
    max_length: int | None = setting(
        None, f"Tokens kept of a row, special ones included. Default: {DEFAULT_MAX_LENGTH}.", ge=3
    )
    keep: KeptPart | None = setting(
        None,
        f"The part of a long text kept. all reads up to {MOST_WINDOWS} windows of --max-length. "
        "Default: head, unless the tokenizer truncates on the left.",
    )
    control_tokens: bool | None = setting(None, "Read <pad> and its like in a text as control tokens.")
    text_steps: TextSteps | None = setting(
        None, "Applied before tokenizing, and saved with the model: names such as normalize,lower, or JSON."
    )


class RecipeSettings(Settings):
    """Training"""

    method: Method = setting(
        "fine-tune",
        "few-shot trains a sentence encoder, all-MiniLM-L6-v2 unless --model is given. "
        "auto chooses the method and the model from the data.",
    )
    batch_size: int | None = setting(
        None, "Rows in a batch, over all ranks. Default: 32, or 16 for few or long rows.", ge=1
    )
    max_tokens: int | None = setting(None, "Batch rows of like length up to this many tokens.", ge=1)
    accumulation_steps: int = setting(1, "Batches whose gradients accumulate into one update.", ge=1)
    num_epochs: int | None = setting(None, "Passes over the data. Default: 1 to 20, by its size.", ge=1)
    max_steps: int | None = setting(None, "Stop after this many updates.", ge=1)
    learning_rate: float | None = setting(
        None, "The peak learning rate. Default: 3e-05, or 1e-04 for a small encoder.", gt=0
    )
    head_learning_rate: float | None = setting(
        None, "That of the last layer. Default: --learning-rate if you give it, else higher.", gt=0
    )
    schedule: Literal["linear", "cosine", "noam", "constant"] = setting(
        "linear", "The schedule after warm-up."
    )
    warmup: float = setting(0.1, "The share of all steps in which the rate rises.", ge=0, le=1)
    weight_decay: float = setting(0.01, "AdamW's weight decay. Biases and norms get none.", ge=0)
    adam_beta1: float = setting(0.9, "AdamW's beta1.", ge=0, lt=1)
    adam_beta2: float = setting(0.98, "AdamW's beta2.", ge=0, lt=1)
    adam_epsilon: float = setting(1e-6, "AdamW's epsilon.", gt=0)
    clip_norm: float = setting(1.0, "The largest gradient norm. 0 clips nothing.", ge=0)
    freeze_layers: int = setting(0, "Freeze the embeddings and this many lower layers.", ge=0)
    dropout: float | None = setting(None, "Default: the model's own.", ge=0, lt=1)
    class_weights: Weights | None = setting(None, "'balanced', or weights such as spam=3,ham=1.")
    seed: int = setting(0, "Decides the split, the order, the new head and dropout.", ge=0, lt=2**63)


class StoppingSettings(Settings):
    """Evaluation and early stopping"""

    metric: Metric | None = setting(
        None, "Selects the best model. Default: accuracy, micro_f1 or spearman, by the task."
    )
    threshold: float | None = setting(
        None, "Multi-label: predict the labels above this probability. Default: tuned on dev.", gt=0, lt=1
    )
    eval_steps: int | None = setting(None, "Evaluate every so many steps. Default: after each epoch.", ge=1)
    patience: int | None = setting(None, "Stop after this many evaluations with no better score.", ge=1)
    target_score: float | None = setting(None, "Stop when the metric gets here.")
    time_limit: float | None = setting(None, "Stop after this many seconds, counted across resumes.", gt=0)


class RunSettings(Settings):
    """The run folder"""

    out: str = setting(..., "The folder for the model, metrics and report.", min_length=1)
    title: str | None = setting(None, "What the run is, for metrics.json and the report.")
    resume: bool = setting(False, "Continue from the folder's last checkpoint.")
    overwrite: bool = setting(False, "Replace the run that the folder holds.")
    save_steps: int = setting(500, "Write a checkpoint every so many steps. 0 only when stopped.", ge=0)
    keep_checkpoints: int = setting(2, "Recent checkpoints kept, beside the best.", ge=1)
    log_steps: int = setting(10, "Log the loss every so many steps.", ge=1)
    tensorboard: bool = setting(False, "Log to TensorBoard too.")

    @model_validator(mode="after")
    def _resumes_or_overwrites(self) -> Self:
        if self.resume and self.overwrite:
            raise ValueError("--resume continues a run and --overwrite discards it. Give one of them")
        return self


class DeviceSettings(Settings):
    """Device"""

    device: str = setting(
        "auto", "auto, cpu, cuda, cuda:N or mps.", pattern=r"^(auto|cpu|mps|cuda(:(0|[1-9]\d?))?)$"
    )
    precision: Literal["auto", "fp32", "bf16", "fp16"] = setting(
        "auto",
        "auto is bf16 on a GPU that has it, and fp16 on another. On a CPU it is fp32, but training uses "
        "bf16 where that is faster.",
    )
    tf32: bool = setting(True, "Let a GPU multiply fp32 matrices in TF32.")
    eval_batch_size: int | None = setting(
        None, "Rows scored at once. Default: 1,024 tokens' worth on a CPU, else 4,096.", ge=1
    )
    quiet: bool = setting(False, "Show no progress, only warnings.")


class SpeedSettings(Settings):
    """Compiling and fp16"""

    compile: bool = setting(False, "Use torch.compile, and CUDA graphs on a GPU.")
    loss_scale: float = setting(65536.0, "fp16's first loss scale.", gt=0)
    loss_scale_interval: int = setting(2000, "Steps without overflow before the scale grows.", ge=1)
    loss_scale_growth: float = setting(2.0, "The factor by which it grows.", gt=1)
    loss_scale_backoff: float = setting(0.5, "The factor by which an overflow shrinks it.", gt=0, lt=1)


class FitSettings(
    RunSettings, EncodingSettings, RecipeSettings, StoppingSettings, DeviceSettings, SpeedSettings
):
    """All that training needs once it has its batches."""

    @model_validator(mode="before")
    @classmethod
    def _few_shot_has_its_own_model(cls, values: Any) -> Any:
        return {"model": SENTENCE_MODEL, **values} if values.get("method") == "few-shot" else values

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


class TrainSettings(DataSettings, SplitSettings, FileRunSettings):
    """Fine-tune a model on a labelled file."""


class TeachingSettings(Settings):
    """Teacher and texts"""

    teacher: str = setting(..., "A run's folder, a model's folder, or a hub name.", min_length=1)
    texts: Paths = setting(..., "Texts, with or without labels: files, globs, folders, or -.")
    dev: Paths | None = setting(None, "Rows to evaluate on. Without it, some of --texts is held out.")
    dev_fraction: float = setting(0.1, "The share held out, up to 50,000 rows. 0 holds none out.", ge=0, lt=1)
    layers: int | None = setting(
        None, f"The student's lowest layers that are kept. Default: all, or {STUDENT_LAYERS} of ours.", ge=1
    )
    ffn_width: int | None = setting(
        None,
        f"The neurons kept in each feed-forward layer. Default: all, or {STUDENT_FFN_WIDTH} of ours.",
        ge=1,
    )
    label_weight: float = setting(
        0.5, "A label's share of its row's target. 0 ignores the labels of --texts.", ge=0, le=1
    )


class DistillSettings(TeachingSettings, SplitSettings, FileRunSettings):
    """Teach a small student from a trained model."""

    model: str = setting(
        STUDENT_MODEL,
        "The student, which is otherwise chosen to suit the texts and the labels.",
        min_length=1,
    )
    method: Method = setting(
        "auto", "few-shot gives the student mean pooling. auto does for 16 labels or more."
    )


class TuningSettings(Settings):
    """Search"""

    trials: int | None = setting(
        None,
        f"Candidates in all, over resumes and workers. Default: {DEFAULT_TRIALS}, a whole grid, "
        "or as many as --timeout allows.",
        ge=1,
    )
    timeout: float | None = setting(None, "Start no new candidate after this many seconds.", gt=0)
    space: str | dict[str, Any] | None = setting(
        None, "A YAML or JSON file of ranges and choices. Default: the rate, batch size, warm-up and decay."
    )
    sampler: Literal["tpe", "random", "grid"] = setting("tpe", "How candidates are drawn.")
    score: str | None = setting(None, "Ranks the candidates: a metric, or a hook's score. Default: --metric.")
    direction: Literal["maximize", "minimize"] | None = setting(
        None, "Default: minimize loss and rmse, maximize the rest."
    )
    prune: bool = setting(True, "Stop a candidate that falls behind the median.")
    jobs: int = setting(1, "Candidates side by side, one to a GPU where there are several.", ge=1)
    # Excluded from every dump, since it may hold a password.
    storage: str | None = setting(
        None, "A database URL that workers share. Default: a file in --out.", exclude=True, repr=False
    )
    study: str = setting("textprep", "The search's name in the storage.", min_length=1)


class SearchSettings(TuningSettings, TrainSettings):
    """Train many candidates, and keep the best."""

    @model_validator(mode="after")
    def _has_a_method(self) -> Self:
        if self.method == "auto":
            raise ValueError("A search takes no --method auto. Give fine-tune or few-shot")
        return self


class ThresholdSettings(Settings):
    """Several labels"""

    threshold: float | None = setting(
        None, "Predict the labels above this probability. Default: the model's own threshold.", gt=0, lt=1
    )


class EvaluateSettings(ThresholdSettings, ColumnSettings, FileSettings, DeviceSettings):
    """Score a trained model on a file."""


class AnswerSettings(Settings):
    """Answers"""

    top_k: int | None = setting(
        None, "Give top_labels and top_probabilities, in place of every label's probability.", ge=1
    )
    abstain: float | None = setting(
        None, "Add confidence and unsure, which marks about this share of ordinary rows.", gt=0, lt=1
    )


class PredictSettings(AnswerSettings, EvaluateSettings):
    """Run a trained model over a file."""

    @model_validator(mode="after")
    def _abstains_at_its_own_threshold(self) -> Self:
        if self.abstain and self.threshold:
            raise ValueError("--abstain holds for the model's own threshold. Leave out --threshold")
        return self


class AuditSettings(EncodingSettings, SplitSettings, ColumnSettings, FileSettings, DeviceSettings):
    """Rank a file's rows by how likely their label is wrong."""

    model: str | None = setting(  # type: ignore[assignment]
        None, "A sentence encoder. Default: all-MiniLM-L6-v2, or a multilingual one.", min_length=1
    )


class PrepareSettings(EncodingSettings, ColumnSettings, FileSettings):
    """Tokenize a file without training."""
