"""Every setting, by topic. The flags, the keywords' types and the reference pages are all made from these.

A topic's docstring is its heading in `--help-all`. After a change here, run `python -m scripts.generate`.
"""

import os
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from textprep.config.values import NewNames, Paths, Shares, TextSteps, Weights

DEFAULT_MODEL = "FacebookAI/roberta-base"
SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
STUDENT_MODEL = "intfloat/e5-small-v2"  # On SST-2, it beats all-MiniLM of the same depth by three points.
STUDENT_LAYERS = 9  # On SST-2, eight layers lose a point, and six lose three.
STUDENT_FFN_WIDTH = 640
DEFAULT_MAX_LENGTH = 256
MAX_WINDOWS = 16
DEFAULT_TRIALS = 20
DATA_SETTINGS = ("train", "texts", "dev", "test", "label_descriptions")

Method = Literal["fine-tune", "few-shot", "ngrams", "auto"]
EncoderMethod = Literal["fine-tune", "few-shot"]
TaskKind = Literal["classification", "multi-label", "regression"]
Metric = Literal[
    "accuracy", "macro_f1", "micro_f1", "average_precision", "matthews", "pearson", "spearman", "rmse", "loss"
]
KeptPart = Literal["head", "tail", "both", "all"]

_DEV_FRACTION = (
    "The share of the rows to hold out as dev rows, up to 50,000 rows. With 0, no rows are held out."
)


def setting(default: Any, description: str, *, keyword_type: str | None = None, **limits: Any) -> Any:
    """Declare a setting. `keyword_type` is what a Python caller may pass, if that is more than is stored."""
    return Field(default, description=description, json_schema_extra={"keyword_type": keyword_type}, **limits)


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )
    # The settings of its topics that a command does not take, each with the reason.
    without: ClassVar[Mapping[str, str]] = {}

    @field_validator("*", mode="before")
    @classmethod
    def _tidy(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        kinds = get_args(annotation) or (annotation,)
        if isinstance(value, bool) and bool not in kinds:
            raise ValueError("it is not a yes-or-no setting")
        # `none` lets a flag unset a value that the config file gives.
        if isinstance(value, str) and value.lower() == "none" and type(None) in kinds and str not in kinds:
            return None
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    def topic(self, topic: type["Settings"]) -> Mapping[str, Any]:
        return {name: getattr(self, name) for name in topic.model_fields}

    @classmethod
    def topics(cls) -> list[type["Settings"]]:
        return [topic for topic in cls.__mro__ if Settings in topic.__bases__]

    @classmethod
    def names(cls) -> list[str]:
        """Return the settings that a user may give, topic by topic."""
        return [name for topic in cls.topics() for name in topic.model_fields if name not in cls.without]

    @classmethod
    def help_for(cls, name: str) -> str:
        """Return a setting's description, followed by its default if the description does not give that."""
        field = cls.model_fields[name]
        if field.is_required() or field.default is None or field.default is False:
            return str(field.description)
        return f"{field.description} Default: {field.default}."


class DataSettings(Settings):
    """Data"""

    train: Paths = setting(
        ...,
        "The labelled rows to learn from: files, globs, folders, archives, URLs, or - for standard input.",
    )
    dev: Paths | None = setting(
        None,
        "Labelled rows that score the model during training. Default: a share of --train is held out.",
        keyword_type="Data",
    )
    test: Paths | None = setting(
        None,
        "Rows to predict once training has ended, into predictions.csv. They are scored if they have labels.",
        keyword_type="Data",
    )
    dev_fraction: float = setting(0.1, _DEV_FRACTION, ge=0, lt=1)
    folds: int | None = setting(
        None,
        "Estimate the scores by cross-validation in N folds, and train the saved model on all the rows. "
        "It takes about N times as long.",
        ge=2,
        le=20,
    )


class LabelSourceSettings(Settings):
    """Missing and doubtful labels"""

    label_descriptions: Paths | None = setting(
        None,
        "A file with the columns label and description, which says in a sentence what each class means. "
        "--train may then hold texts without labels, whose labels are guessed.",
        keyword_type="Data",
    )
    weight_column: str | None = setting(
        None,
        "A column of numbers that says how much each training row counts. With 0, a row is left out.",
        keyword_type="str | int",
    )
    drop_suspects: bool = setting(
        False, "Leave out the training rows whose label audit doubts most, and list them in suspects.csv."
    )


class UpdateSettings(Settings):
    """Updating a model"""

    allow_forgetting: bool = setting(
        False, "Update a model even if the rows lack some of its labels, or most of the rows that it learnt."
    )


class RenamingSettings(Settings):
    """Renaming labels"""

    rename_labels: NewNames | None = setting(
        None,
        "Rename labels in the rows and in the model, as in 0=negative,1=positive. Labels that get one name "
        "are merged.",
        keyword_type="Mapping[Any, str] | str",
    )


class SplitSettings(Settings):
    """Groups and time"""

    group_column: str | None = setting(
        None,
        "A column such as a customer id. Rows that share its value are held out together, or not at all.",
        keyword_type="str | int",
    )
    time_column: str | None = setting(
        None,
        "A column of dates or numbers. The newest rows are then held out, and not random ones. Once they "
        "have scored the model, it is trained again on all the rows.",
        keyword_type="str | int",
    )


class ColumnSettings(Settings):
    """Columns and labels (detected unless given)"""

    text_column: str | None = setting(
        None,
        "The column of texts: a name, a path such as data.text, or a number from 1. "
        "To join several columns into one text, separate them with commas.",
        keyword_type="str | int",
    )
    pair_column: str | None = setting(
        None, "The column of second texts, if each row is a pair of texts.", keyword_type="str | int"
    )
    label_column: str | None = setting(
        None,
        "The column of labels. For several labels, it may be several columns separated by commas, which hold "
        "either 0 and 1, or the labels' names.",
        keyword_type="str | int",
    )
    task: TaskKind | None = setting(None, "Whether a row has one class, any number of labels, or a number.")
    label_separator: str | None = setting(
        None, "The character that separates several labels in one cell.", min_length=1
    )
    decimal: Literal[".", ","] | None = setting(None, "The decimal mark in numeric labels.")
    na_is_missing: bool | None = setting(
        None, "Whether a label or a text such as NA or NULL is an empty cell, or is meant as it is written."
    )
    empty_means_none: bool | None = setting(
        None,
        "In a multi-label task, whether an empty cell means that none of the labels applies, or that the row "
        "is not labelled yet.",
    )


class FileSettings(Settings):
    """Reading files (detected unless given)"""

    format: str | None = setting(
        None,
        "The file's format: csv, tsv, jsonl, json, parquet, arrow, xlsx, lines, fasttext, label-first, "
        "label-last or single-quoted.",
        keyword_type="Format",
    )
    delimiter: str | None = setting(None, "The character that separates cells, or the word tab.")
    encoding: str | None = setting(None, "The file's text encoding, such as utf-8 or cp1252.")
    header: bool | None = setting(None, "Whether the first row names the columns.")
    quoted: bool | None = setting(None, "Whether quotation marks enclose cells, or are part of the text.")
    skip_lines: int | None = setting(None, "The number of lines to skip at the top of the file.", ge=0)
    sheet: str | None = setting(
        None, "The sheet of a workbook to read: its name, or a number from 1.", keyword_type="str | int"
    )


class EncodingSettings(Settings):
    """Model and tokens"""

    model: str | None = setting(
        None,
        f"The pretrained model: a name on the Hugging Face hub, or a folder. Default: {DEFAULT_MODEL}, but "
        "a run chooses a model that suits its method and the texts' language.",
        keyword_type="StrPath",
        min_length=1,
    )
    max_length: int | None = setting(
        None,
        "Cut each row to this many tokens, special tokens included. By default a single text is read whole, "
        f"in windows of {DEFAULT_MAX_LENGTH} tokens. Pairs and the rows of fit are cut to that length.",
        ge=3,
    )
    keep: KeptPart | None = setting(
        None,
        "Which part of a long text to keep: its start (head), its end (tail) or both ends. With all, the "
        "whole text is read in windows of --max-length tokens. Default: all, unless --max-length is given. "
        "Texts are then cut on the tokenizer's side, which usually keeps the head.",
    )
    control_tokens: bool | None = setting(
        None, "Treat <pad>, </s> and the like in a text as control tokens. By default they stay plain text."
    )
    text_steps: TextSteps | None = setting(
        None,
        "Steps that clean each text before it is tokenized, and that are saved with the model. "
        "Give names such as normalize,lower, or a JSON list.",
        keyword_type="Sequence[TextStep] | str",
    )


class RecipeSettings(Settings):
    """Training"""

    method: Method | None = setting(
        None,
        "How to train. fine-tune suits many rows. few-shot trains a small sentence encoder, and suits few "
        "rows or many labels. ngrams fits a linear model in seconds, without torch. auto chooses between the "
        "first two. Default: auto, but fine-tune if you give --model, --freeze-layers or a learning rate.",
    )
    batch_size: int | None = setting(
        None,
        "The number of rows in a batch, over all GPUs together. Default: 32, or 16 for few or long rows.",
        ge=1,
    )
    max_tokens: int | None = setting(
        None, "Make batches from rows of similar length, with up to this many tokens in each.", ge=1
    )
    accumulation_steps: int = setting(1, "Add up the gradients of this many batches for each step.", ge=1)
    num_epochs: int | None = setting(
        None, "The number of passes over the data. Default: from 1 for large data to 20 for small.", ge=1
    )
    max_steps: int | None = setting(
        None, "Stop after this many steps, which are updates of the weights.", ge=1
    )
    learning_rate: float | None = setting(
        None,
        "The peak learning rate. Default: 3e-05, or 1e-04 for a small encoder and 8e-05 for ModernBERT.",
        gt=0,
    )
    head_learning_rate: float | None = setting(
        None,
        "The peak learning rate of the output layer. Default: the same as --learning-rate, but 3e-03 for "
        "a small encoder's new head if you give neither rate.",
        gt=0,
    )
    schedule: Literal["linear", "cosine", "noam", "constant"] = setting(
        "linear", "How the learning rate falls after the warm-up."
    )
    warmup: float = setting(
        0.1, "The share of all steps during which the learning rate rises to its peak.", ge=0, le=1
    )
    weight_decay: float = setting(0.01, "AdamW's weight decay. Biases and norms do not decay.", ge=0)
    adam_beta1: float = setting(0.9, "AdamW's beta1.", ge=0, lt=1)
    adam_beta2: float = setting(0.98, "AdamW's beta2.", ge=0, lt=1)
    adam_epsilon: float = setting(1e-6, "AdamW's epsilon.", gt=0)
    clip_norm: float = setting(1.0, "Clip the gradient to this norm. With 0, it is not clipped.", ge=0)
    freeze_layers: int = setting(
        0, "Freeze the embeddings and this many of the lowest layers. With 0, everything is trained.", ge=0
    )
    dropout: float | None = setting(None, "The dropout rate. Default: the model's own.", ge=0, lt=1)
    class_weights: Weights | None = setting(
        None,
        "How much each class counts in the loss: balanced, or weights such as spam=3,ham=1.",
        keyword_type="Mapping[Any, float] | str",
    )
    seed: int = setting(
        0, "The random seed for the dev split, the order of rows, a new head and dropout.", ge=0, lt=2**63
    )


class StoppingSettings(Settings):
    """Evaluation and early stopping"""

    metric: Metric | None = setting(
        None,
        "The dev score that selects the best weights. "
        "Default: accuracy for classes, micro_f1 for several labels, and spearman for numbers.",
    )
    threshold: float | None = setting(
        None,
        "In a multi-label task, predict the labels whose probability is above this. "
        "Default: the threshold is tuned on the dev rows.",
        gt=0,
        lt=1,
    )
    eval_steps: int | None = setting(
        None, "Score the dev rows every N steps. Default: after each epoch.", ge=1
    )
    patience: int | None = setting(None, "Stop after this many evaluations with no better score.", ge=1)
    target_score: float | None = setting(None, "Stop as soon as --metric reaches this value.")
    time_limit: float | None = setting(
        None, "Stop after this many seconds of training. The time before a resume counts too.", gt=0
    )


class RunSettings(Settings):
    """The run folder"""

    out: str = setting(
        ..., "The folder for the model, its metrics and its report.", keyword_type="StrPath", min_length=1
    )
    title: str | None = setting(None, "A name for the run, which metrics.json and the report show.")
    resume: bool = setting(False, "Continue the run in --out from where it stopped.")
    overwrite: bool = setting(False, "Replace the run that is in --out.")
    save_steps: int = setting(
        500, "Save a checkpoint every N steps. With 0, save one only when the run is interrupted.", ge=0
    )
    keep_checkpoints: int = setting(
        2, "The number of recent checkpoints to keep, besides the best one.", ge=1
    )
    log_steps: int = setting(10, "Log the training loss every N steps.", ge=1)
    tensorboard: bool = setting(False, "Also write a log for TensorBoard.")

    @model_validator(mode="after")
    def _resumes_or_overwrites(self) -> Self:
        if self.resume and self.overwrite:
            raise ValueError("--resume continues a run and --overwrite discards it. Give one of them")
        return self


class DeviceSettings(Settings):
    """Device"""

    device: str = setting(
        "auto",
        "The device to run on: auto, cpu, cuda, cuda:N or mps.",
        pattern=r"^(auto|cpu|mps|cuda(:(0|[1-9]\d?))?)$",
    )
    precision: Literal["auto", "fp32", "bf16", "fp16"] = setting(
        "auto",
        "The type of the numbers that are multiplied. On a GPU, auto is bf16, or fp16 if the GPU lacks that. "
        "On a CPU, auto is fp32, except that training uses bf16 where the processor makes it faster.",
    )
    tf32: bool = setting(True, "Let a GPU multiply fp32 matrices in the faster TF32 format.")
    eval_batch_size: int | None = setting(
        None,
        "The number of rows in a batch when scoring or predicting. "
        "Default: as many as fit in 1,024 tokens on a CPU, or in 4,096 on a GPU.",
        ge=1,
    )
    quiet: bool = setting(False, "Show only warnings and errors, and no progress.")


class SpeedSettings(Settings):
    """Compiling and fp16"""

    compile: bool = setting(False, "Compile the model with torch.compile, and use CUDA graphs on a GPU.")
    loss_scale: float = setting(65536.0, "In fp16, the factor that the loss is scaled by at first.", gt=0)
    loss_scale_interval: int = setting(
        2000, "In fp16, raise the loss scale after this many steps without an overflow.", ge=1
    )
    loss_scale_growth: float = setting(2.0, "In fp16, the factor by which the loss scale is raised.", gt=1)
    loss_scale_backoff: float = setting(
        0.5, "In fp16, the factor that the loss scale is multiplied by after an overflow.", gt=0, lt=1
    )


class TeachingSettings(Settings):
    """Teacher and texts"""

    teacher: str = setting(
        ..., "The trained model to learn from: a run's folder, a model's folder, or a hub name.", min_length=1
    )
    texts: Paths = setting(
        ...,
        "The texts to learn on, with or without labels: files, globs, folders, archives, URLs, or - for "
        "standard input.",
    )
    dev: Paths | None = setting(
        None,
        "Rows that score the student during training. Default: a share of --texts is held out.",
        keyword_type="Data",
    )
    dev_fraction: float = setting(0.1, _DEV_FRACTION, ge=0, lt=1)
    layers: int | None = setting(
        None,
        f"The number of the student's lowest layers to keep. Default: {STUDENT_LAYERS} for the default "
        "student, and all for a model that you name.",
        ge=1,
    )
    ffn_width: int | None = setting(
        None,
        f"The number of neurons to keep in each feed-forward layer. Default: {STUDENT_FFN_WIDTH} for the "
        "default student, and all for a model that you name.",
        ge=1,
    )
    label_weight: float = setting(
        0.5,
        "How much a row's own label counts, against the teacher's answer. With 0, labels are ignored.",
        ge=0,
        le=1,
    )


class TuningSettings(Settings):
    """Search"""

    trials: int | None = setting(
        None,
        f"The total number of trials, over all resumes and workers. Default: {DEFAULT_TRIALS}, a whole grid, "
        "or as many as --timeout allows.",
        ge=1,
    )
    timeout: float | None = setting(None, "Start no new trial after this many seconds.", gt=0)
    space: str | dict[str, Any] | None = setting(
        None,
        "A YAML or JSON file with the settings to vary, and their ranges or choices. "
        "Default: the learning rate, the batch size, the warm-up and the weight decay vary.",
        keyword_type="StrPath | Mapping[str, Any]",
    )
    sampler: Literal["tpe", "random", "grid"] = setting(
        "tpe", "How each trial's settings are chosen. tpe learns from the earlier trials."
    )
    score: str | None = setting(
        None, "The score that ranks the trials: a metric, or a score that a hook returns. Default: --metric."
    )
    direction: Literal["maximize", "minimize"] | None = setting(
        None, "Which way --score is better. Default: minimize for loss and rmse, and otherwise maximize."
    )
    prune: bool = setting(True, "Stop a trial early if it falls behind the median of the finished trials.")
    jobs: int = setting(1, "The number of trials that run at once. With several GPUs, each gets one.", ge=1)
    # Excluded from every dump, since it may hold a password.
    storage: str | None = setting(
        None,
        "The URL of a database that workers on several machines share. Default: a file in --out.",
        exclude=True,
        repr=False,
    )
    study: str = setting("textprep", "The name of the search in --storage.", min_length=1)


class ThresholdSettings(Settings):
    """Several labels"""

    threshold: float | None = setting(
        None,
        "In a multi-label task, predict the labels whose probability is above this. "
        "Default: the threshold that is saved with the model.",
        gt=0,
        lt=1,
    )


class PromiseSettings(Settings):
    """A promised error rate"""

    max_error: float | None = setting(
        None,
        "Answer only as many rows as keep the share of wrong answers under X, with 95% confidence, and count "
        "the others as unsure. The model must come from textprep calibrate.",
        gt=0,
        lt=1,
    )

    @field_validator("max_error")
    @classmethod
    def _is_a_share_of_mistakes(cls, value: float | None) -> float | None:
        if value is not None and value > 0.5:
            raise ValueError(f"it counts the wrong answers, so for {value:.0%} right give {1 - value:.3g}")
        return value


class RecallSettings(Settings):
    """A promised recall"""

    min_recall: Shares | None = setting(
        None,
        "Also promise, with 95% confidence, that this share of a label's rows is predicted as that label or "
        "marked as unsure, as in fraud=0.95.",
        keyword_type="Mapping[Any, float] | str",
    )


class EvidenceSettings(Settings):
    """Further scores"""

    by: str | None = setting(
        None,
        "A column such as a channel or a language. The rows of each of its values are also scored apart.",
        keyword_type="str | int",
    )
    fallback_column: str | None = setting(
        None,
        "A column of answers that another classifier gave. It stands in for --fallback, so nothing is asked.",
        keyword_type="str | int",
    )


class SeenSettings(Settings):
    """Rows that a model has learnt from"""

    include_seen: bool = setting(
        False, "Also score the rows that the model has learnt from. By default they are counted and left out."
    )


class FreshSettings(Settings):
    """Rows that cannot be checked"""

    fresh_rows: bool = setting(
        False, "State that the model has never met these rows, where textprep has no record to check that by."
    )


class GroupSettings(Settings):
    """Groups"""

    group_column: str | None = setting(
        None,
        "A column such as a customer id. Rows that share its value do not count as independent. "
        "Default: the column that the model's run was split by, if any.",
        keyword_type="str | int",
    )


class AnswerSettings(Settings):
    """Answers"""

    top_k: int | None = setting(
        None,
        "Give the N most probable labels, as top_labels and top_probabilities, "
        "instead of a probability for every label.",
        ge=1,
    )
    abstain: float | None = setting(
        None,
        "Mark as unsure about this share of ordinary rows, and most rows that fit no label. "
        "Adds the columns confidence and unsure.",
        gt=0,
        lt=1,
    )
    explain: int | None = setting(
        None,
        "Add the N words that most support each answer, as top_words and word_weights. "
        "The model then runs once more for each word of a text.",
        ge=1,
        le=40,
    )


class OutputSettings(Settings):
    """The output"""

    overwrite: bool = setting(
        False, "Replace the output even if this command did not write it, or if it was edited since."
    )


class JobSettings(Settings):
    """Long jobs"""

    resume: bool = setting(
        False, "Go on with a job for the same --out that was stopped. If there is none, start afresh."
    )


class SelectionSettings(Settings):
    """Choosing rows"""

    count: int = setting(..., "The number of rows to choose.", ge=1, le=10_000)
    seed: int = setting(0, "The random seed for grouping similar rows.", ge=0, lt=2**63)
