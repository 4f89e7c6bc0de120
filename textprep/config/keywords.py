"""The keywords of each public function, for editors and type checkers.

`python -m scripts.generate` makes this file from `topics.py` and `settings.py`. Do not edit it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from textprep.base.storage import StrPath
from textprep.config.topics import EncoderMethod, KeptPart, Method, Metric, TaskKind
from textprep.config.values import Data, TextStep
from textprep.frames.options import Format

# fmt: off


class _Shared0(TypedDict, total=False):
    dev: Data | None
    """Labelled rows that score the model during training. Default: a share of `train` is held out."""
    test: Data | None
    """Rows to predict once training has ended, into predictions.csv. They are scored if they have labels."""
    weight_column: str | int | None
    """A column of numbers that says how much each training row counts. With 0, a row is left out."""
    allow_forgetting: bool
    """Update a model even if the rows lack some of its labels, or most of the rows that it learnt."""


class _Shared1(TypedDict, total=False):
    dev_fraction: float
    """The share of the rows to hold out as dev rows, up to 50,000 rows. With 0, no rows are held out.
    Default: 0.1."""


class _Shared2(TypedDict, total=False):
    include_seen: bool
    """Also score the rows that the model has learnt from. By default they are counted and left out."""


class _Shared3(TypedDict, total=False):
    rename_labels: Mapping[Any, str] | str | None
    """Rename labels in the rows and in the model, as in 0=negative,1=positive. Labels that get one name are
    merged."""


class _Shared4(TypedDict, total=False):
    group_column: str | int | None
    """A column such as a customer id. Rows that share its value are held out together, or not at all."""
    time_column: str | int | None
    """A column of dates or numbers. The newest rows are then held out, and not random ones. Once they have
    scored the model, it is trained again on all the rows."""


class _Shared5(TypedDict, total=False):
    out: StrPath
    """The folder for the model, its metrics and its report."""
    title: str | None
    """A name for the run, which metrics.json and the report show."""
    resume: bool
    """Continue the run in `out` from where it stopped."""
    overwrite: bool
    """Replace the run that is in `out`."""
    log_steps: int
    """Log the training loss every N steps. Default: 10."""
    tensorboard: bool
    """Also write a log for TensorBoard."""


class _Shared6(TypedDict, total=False):
    save_steps: int
    """Save a checkpoint every N steps. With 0, save one only when the run is interrupted. Default: 500."""
    keep_checkpoints: int
    """The number of recent checkpoints to keep, besides the best one. Default: 2."""


class _Shared7(TypedDict, total=False):
    model: StrPath | None
    """The pretrained model: a name on the Hugging Face hub, or a folder. Default: FacebookAI/roberta-base,
    but a run chooses a model that suits its method and the texts' language."""


class _Shared8(TypedDict, total=False):
    max_length: int | None
    """Cut each row to this many tokens, special tokens included. By default a single text is read whole, in
    windows of 256 tokens. Pairs and the rows of fit are cut to that length."""
    keep: KeptPart | None
    """Which part of a long text to keep: its start (head), its end (tail) or both ends. With all, the whole
    text is read in windows of `max_length` tokens. Default: all, unless `max_length` is given. Texts are then
    cut on the tokenizer's side, which usually keeps the head."""
    control_tokens: bool | None
    """Treat <pad>, </s> and the like in a text as control tokens. By default they stay plain text."""
    text_steps: Sequence[TextStep] | str | None
    """Steps that clean each text before it is tokenized, and that are saved with the model. Give names such
    as normalize,lower, or a JSON list."""


class _Shared9(TypedDict, total=False):
    method: Method | None
    """How to train. fine-tune suits many rows. few-shot trains a small sentence encoder, and suits few rows
    or many labels. ngrams fits a linear model in seconds, without torch. auto chooses between the first two.
    Default: auto, but fine-tune if you give `model`, `freeze_layers` or a learning rate."""


class _Shared10(TypedDict, total=False):
    batch_size: int | None
    """The number of rows in a batch, over all GPUs together. Default: 32, or 16 for few or long rows."""
    max_tokens: int | None
    """Make batches from rows of similar length, with up to this many tokens in each."""


class _Shared11(TypedDict, total=False):
    accumulation_steps: int
    """Add up the gradients of this many batches for each step. Default: 1."""
    num_epochs: int | None
    """The number of passes over the data. Default: from 1 for large data to 20 for small."""
    max_steps: int | None
    """Stop after this many steps, which are updates of the weights."""
    learning_rate: float | None
    """The peak learning rate. Default: 3e-05, or 1e-04 for a small encoder and 8e-05 for ModernBERT."""
    head_learning_rate: float | None
    """The peak learning rate of the output layer. Default: the same as `learning_rate`, but 3e-03 for a small
    encoder's new head if you give neither rate."""
    schedule: Literal["linear", "cosine", "noam", "constant"]
    """How the learning rate falls after the warm-up. Default: linear."""
    warmup: float
    """The share of all steps during which the learning rate rises to its peak. Default: 0.1."""
    weight_decay: float
    """AdamW's weight decay. Biases and norms do not decay. Default: 0.01."""
    adam_beta1: float
    """AdamW's beta1. Default: 0.9."""
    adam_beta2: float
    """AdamW's beta2. Default: 0.98."""
    adam_epsilon: float
    """AdamW's epsilon. Default: 1e-06."""
    clip_norm: float
    """Clip the gradient to this norm. With 0, it is not clipped. Default: 1.0."""
    freeze_layers: int
    """Freeze the embeddings and this many of the lowest layers. With 0, everything is trained. Default: 0."""
    dropout: float | None
    """The dropout rate. Default: the model's own."""
    class_weights: Mapping[Any, float] | str | None
    """How much each class counts in the loss: balanced, or weights such as spam=3,ham=1."""
    seed: int
    """The random seed for the dev split, the order of rows, a new head and dropout. Default: 0."""
    metric: Metric | None
    """The dev score that selects the best weights. Default: accuracy for classes, micro_f1 for several
    labels, and spearman for numbers."""
    threshold: float | None
    """In a multi-label task, predict the labels whose probability is above this. Default: the threshold is
    tuned on the dev rows."""
    eval_steps: int | None
    """Score the dev rows every N steps. Default: after each epoch."""
    patience: int | None
    """Stop after this many evaluations with no better score."""
    target_score: float | None
    """Stop as soon as `metric` reaches this value."""
    time_limit: float | None
    """Stop after this many seconds of training. The time before a resume counts too."""
    compile: bool
    """Compile the model with torch.compile, and use CUDA graphs on a GPU."""
    loss_scale: float
    """In fp16, the factor that the loss is scaled by at first. Default: 65536.0."""
    loss_scale_interval: int
    """In fp16, raise the loss scale after this many steps without an overflow. Default: 2000."""
    loss_scale_growth: float
    """In fp16, the factor by which the loss scale is raised. Default: 2.0."""
    loss_scale_backoff: float
    """In fp16, the factor that the loss scale is multiplied by after an overflow. Default: 0.5."""


class _Shared12(TypedDict, total=False):
    device: str
    """The device to run on: auto, cpu, cuda, cuda:N or mps. Default: auto."""
    precision: Literal["auto", "fp32", "bf16", "fp16"]
    """The type of the numbers that are multiplied. On a GPU, auto is bf16, or fp16 if the GPU lacks that. On
    a CPU, auto is fp32, except that training uses bf16 where the processor makes it faster. Default: auto."""
    tf32: bool
    """Let a GPU multiply fp32 matrices in the faster TF32 format. Default: True."""
    eval_batch_size: int | None
    """The number of rows in a batch when scoring or predicting. Default: as many as fit in 1,024 tokens on a
    CPU, or in 4,096 on a GPU."""


class _Shared13(TypedDict, total=False):
    quiet: bool
    """Show only warnings and errors, and no progress."""


class _Shared14(TypedDict, total=False):
    text_column: str | int | None
    """The column of texts: a name, a path such as data.text, or a number from 1. To join several columns into
    one text, separate them with commas."""
    format: Format | None
    """The file's format: csv, tsv, jsonl, json, parquet, arrow, xlsx, lines, fasttext, label-first,
    label-last or single-quoted."""
    delimiter: str | None
    """The character that separates cells, or the word tab."""
    encoding: str | None
    """The file's text encoding, such as utf-8 or cp1252."""
    header: bool | None
    """Whether the first row names the columns."""
    quoted: bool | None
    """Whether quotation marks enclose cells, or are part of the text."""
    skip_lines: int | None
    """The number of lines to skip at the top of the file."""
    sheet: str | int | None
    """The sheet of a workbook to read: its name, or a number from 1."""


class _Shared15(TypedDict, total=False):
    pair_column: str | int | None
    """The column of second texts, if each row is a pair of texts."""


class _Shared16(TypedDict, total=False):
    label_column: str | int | None
    """The column of labels. For several labels, it may be several columns separated by commas, which hold
    either 0 and 1, or the labels' names."""
    na_is_missing: bool | None
    """Whether a label or a text such as NA or NULL is an empty cell, or is meant as it is written."""


class _Shared17(TypedDict, total=False):
    task: TaskKind | None
    """Whether a row has one class, any number of labels, or a number."""


class _Shared18(TypedDict, total=False):
    label_separator: str | None
    """The character that separates several labels in one cell."""
    decimal: Literal[".", ","] | None
    """The decimal mark in numeric labels."""
    empty_means_none: bool | None
    """In a multi-label task, whether an empty cell means that none of the labels applies, or that the row is
    not labelled yet."""


class _Shared19(TypedDict, total=False):
    method: EncoderMethod
    """How to train: fine-tune, or few-shot for few rows or many labels. Default: fine-tune."""


class _Shared20(TypedDict, total=False):
    max_error: float | None
    """Answer only as many rows as keep the share of wrong answers under X, with 95% confidence, and count the
    others as unsure. The model must come from textprep calibrate."""


class _Shared21(TypedDict, total=False):
    overwrite: bool
    """Replace the output even if this command did not write it, or if it was edited since."""


class _Shared22(TypedDict, total=False):
    threshold: float | None
    """In a multi-label task, predict the labels whose probability is above this. Default: the threshold that
    is saved with the model."""


class TrainKeywords(
    _Shared0, _Shared1, _Shared2, _Shared3, _Shared4, _Shared5, _Shared6, _Shared7, _Shared8, _Shared9,
    _Shared10, _Shared11, _Shared12, _Shared13, _Shared14, _Shared15, _Shared16, _Shared17, _Shared18,
    total=False
):
    folds: int | None
    """Estimate the scores by cross-validation in N folds, and train the saved model on all the rows. It takes
    about N times as long."""
    label_descriptions: Data | None
    """A file with the columns label and description, which says in a sentence what each class means. `train`
    may then hold texts without labels, whose labels are guessed."""
    drop_suspects: bool
    """Leave out the training rows whose label audit doubts most, and list them in suspects.csv."""


class FitKeywords(
    _Shared5, _Shared6, _Shared7, _Shared8, _Shared11, _Shared12, _Shared13, _Shared19, total=False
):
    pass


class DistillKeywords(
    _Shared1, _Shared4, _Shared5, _Shared6, _Shared8, _Shared10, _Shared11, _Shared12, _Shared13, _Shared14,
    _Shared15, _Shared16, _Shared18, total=False
):
    dev: Data | None
    """Rows that score the student during training. Default: a share of `texts` is held out."""
    layers: int | None
    """The number of the student's lowest layers to keep. Default: 9 for the default student, and all for a
    model that you name."""
    ffn_width: int | None
    """The number of neurons to keep in each feed-forward layer. Default: 640 for the default student, and all
    for a model that you name."""
    label_weight: float
    """How much a row's own label counts, against the teacher's answer. With 0, labels are ignored. Default:
    0.5."""
    model: StrPath | None
    """The pretrained model that becomes the student. Default: intfloat/e5-small-v2, or another model that
    suits the language and the number of labels."""
    method: Method
    """How to train the student. ngrams gives the fastest student. auto chooses few-shot for 16 labels or
    more, and otherwise fine-tune. Default: auto."""


class SearchKeywords(
    _Shared0, _Shared1, _Shared2, _Shared3, _Shared4, _Shared5, _Shared7, _Shared8, _Shared10, _Shared11,
    _Shared12, _Shared13, _Shared14, _Shared15, _Shared16, _Shared17, _Shared18, _Shared19, total=False
):
    trials: int | None
    """The total number of trials, over all resumes and workers. Default: 20, a whole grid, or as many as
    `timeout` allows."""
    timeout: float | None
    """Start no new trial after this many seconds."""
    space: StrPath | Mapping[str, Any] | None
    """A YAML or JSON file with the settings to vary, and their ranges or choices. Default: the learning rate,
    the batch size, the warm-up and the weight decay vary."""
    sampler: Literal["tpe", "random", "grid"]
    """How each trial's settings are chosen. tpe learns from the earlier trials. Default: tpe."""
    score: str | None
    """The score that ranks the trials: a metric, or a score that a hook returns. Default: `metric`."""
    direction: Literal["maximize", "minimize"] | None
    """Which way `score` is better. Default: minimize for loss and rmse, and otherwise maximize."""
    prune: bool
    """Stop a trial early if it falls behind the median of the finished trials. Default: True."""
    jobs: int
    """The number of trials that run at once. With several GPUs, each gets one. Default: 1."""
    storage: str | None
    """The URL of a database that workers on several machines share. Default: a file in `out`."""
    study: str
    """The name of the search in `storage`. Default: textprep."""


class LoadKeywords(_Shared12, total=False):
    pass


class EvaluateKeywords(
    _Shared2, _Shared3, _Shared12, _Shared13, _Shared14, _Shared15, _Shared16, _Shared18, _Shared20,
    _Shared21, _Shared22, total=False
):
    by: str | int | None
    """A column such as a channel or a language. The rows of each of its values are also scored apart."""
    fallback_column: str | int | None
    """A column of answers that another classifier gave. It stands in for `fallback`, so nothing is asked."""


class CompareKeywords(
    _Shared2, _Shared3, _Shared12, _Shared13, _Shared14, _Shared15, _Shared16, _Shared18, _Shared22,
    total=False
):
    pass


class CalibrateKeywords(
    _Shared3, _Shared12, _Shared13, _Shared14, _Shared15, _Shared16, _Shared18, _Shared21, total=False
):
    min_recall: Mapping[Any, float] | str | None
    """Also promise, with 95% confidence, that this share of a label's rows is predicted as that label or
    marked as unsure, as in fraud=0.95."""
    fresh_rows: bool
    """State that the model has never met these rows, where textprep has no record to check that by."""
    group_column: str | int | None
    """A column such as a customer id. Rows that share its value do not count as independent. Default: the
    column that the model's run was split by, if any."""


class PredictKeywords(
    _Shared3, _Shared12, _Shared13, _Shared14, _Shared15, _Shared20, _Shared21, _Shared22, total=False
):
    top_k: int | None
    """Give the N most probable labels, as top_labels and top_probabilities, instead of a probability for
    every label."""
    abstain: float | None
    """Mark as unsure about this share of ordinary rows, and most rows that fit no label. Adds the columns
    confidence and unsure."""
    explain: int | None
    """Add the N words that most support each answer, as top_words and word_weights. The model then runs once
    more for each word of a text."""
    resume: bool
    """Go on with a job for the same `out` that was stopped. If there is none, start afresh."""


class SelectKeywords(_Shared12, _Shared13, _Shared14, _Shared15, _Shared16, _Shared21, total=False):
    seed: int
    """The random seed for grouping similar rows. Default: 0."""


class AuditKeywords(
    _Shared3, _Shared4, _Shared8, _Shared12, _Shared13, _Shared14, _Shared16, _Shared17, _Shared18, _Shared21,
    total=False
):
    model: StrPath | None
    """The sentence encoder that judges the rows. Default: all-MiniLM-L6-v2, or a multilingual model if the
    texts are not English."""


class InspectKeywords(
    _Shared3, _Shared7, _Shared8, _Shared14, _Shared15, _Shared16, _Shared17, _Shared18, total=False
):
    pass


class PrepareKeywords(_Shared7, _Shared8, _Shared14, _Shared15, _Shared21, total=False):
    pass


class EstimatorKeywords(
    _Shared7, _Shared8, _Shared9, _Shared10, _Shared11, _Shared12, _Shared13, total=False
):
    dev_fraction: float | None
    """The share of the rows to hold out as dev rows, up to 50,000 rows. With 0, no rows are held out.
    Default: 0.1."""
