"""What each command is for, its arguments other than settings, and the flags that its short help shows."""

from dataclasses import dataclass, field
from typing import Any

from textprep.base.urls import as_path_like
from textprep.config import settings
from textprep.config.topics import Settings

_Arguments = dict[str, dict[str, Any]]  # By name or flag, the keywords for argparse's `add_argument`.

_MODEL_HELP = "A run's folder, a model's folder, an export, or a name on the Hugging Face hub."
_FILES_HELP = "Files, globs, folders, archives, URLs, or - for standard input."

_MODEL: _Arguments = {"model": {"metavar": "MODEL", "help": _MODEL_HELP}}
# As a path object, since the Python functions would take a list of strings for texts.
_DATA: _Arguments = {"data": {"metavar": "FILE", "nargs": "+", "type": as_path_like, "help": _FILES_HELP}}
_PATH: _Arguments = {"path": {"metavar": "FILE", "nargs": "+", "help": _FILES_HELP}}
_JSON: _Arguments = {"--json": {"action": "store_true", "help": "Print the result as JSON."}}
_CONFIG: _Arguments = {
    "--config": {"metavar": "FILE", "help": "A YAML or JSON file of settings. Flags override it."}
}
# This is no setting, because it imports code, which a file of settings must never be able to do.
_FALLBACK: _Arguments = {
    "--fallback": {
        "metavar": "MODEL|MODULE:FUNCTION",
        "help": "Another model, or a Python function from texts to labels, that answers the unsure rows.",
    }
}
_OUT_FILE: _Arguments = {
    "--out": {
        "metavar": "FILE",
        "default": "-",
        "help": "The file to write. Its suffix chooses the format. Default: print CSV.",
    }
}


@dataclass(frozen=True, kw_only=True)
class Command:
    summary: str
    usage: str
    example: str
    schema: type[Settings] = Settings
    common: tuple[str, ...] = ()  # The settings that `--help` shows.
    arguments: _Arguments = field(default_factory=dict)


COMMANDS = {
    "inspect": Command(
        summary="Show what training would find in a file.",
        usage="FILE",
        example="tickets.csv",
        schema=settings.InspectSettings,
        common=("text_column", "label_column", "model", "max_length", "format", "encoding"),
        arguments=_PATH | _JSON,
    ),
    "train": Command(
        summary="Train a model on a labelled file.",
        usage="--train FILE --out RUN",
        example="--train tickets.csv --out run",
        schema=settings.TrainSettings,
        common=(
            *("train", "out", "method", "model", "dev", "test", "text_column", "label_column"),
            *("group_column", "folds", "num_epochs", "learning_rate", "resume", "overwrite"),
        ),
        arguments=_CONFIG | _JSON,
    ),
    "evaluate": Command(
        summary="Score a model on a labelled file.",
        usage="MODEL FILE",
        example="run test.csv --report test.html",
        schema=settings.EvaluateSettings,
        common=(
            "by",
            "max_error",
            "fallback_column",
            "include_seen",
            "text_column",
            "label_column",
            "device",
        ),
        arguments={
            **_MODEL,
            **_DATA,
            "--report": {"metavar": "FILE.html", "help": "Also write an HTML report to this file."},
            **_FALLBACK,
            **_JSON,
        },
    ),
    "predict": Command(
        summary="Add a model's predictions to a file's rows.",
        usage="MODEL FILE",
        example="run new-tickets.csv --out answers.csv",
        schema=settings.PredictSettings,
        common=("top_k", "max_error", "abstain", "explain", "resume", "overwrite", "text_column", "device"),
        arguments=_MODEL | _DATA | _OUT_FILE | _FALLBACK,
    ),
    "compare": Command(
        summary="Score several models on the same rows, and tell a real difference from noise.",
        usage="MODEL MODEL... --on FILE",
        example="run other-run --on test.csv",
        schema=settings.CompareSettings,
        common=("rename_labels", "include_seen", "text_column", "label_column", "device"),
        arguments={
            "models": {
                "metavar": "MODEL",
                "nargs": "+",
                "help": f"{_MODEL_HELP} Each model is compared with the first.",
            },
            "--on": _DATA["data"] | {"required": True, "help": f"The labelled rows. {_FILES_HELP}"},
            **_JSON,
        },
    ),
    "calibrate": Command(
        summary="Write a copy of a model that can promise an error rate.",
        usage="MODEL FILE --out FOLDER",
        example="run fresh.csv --out calibrated",
        schema=settings.CalibrateSettings,
        common=(
            "min_recall",
            "group_column",
            "fresh_rows",
            "overwrite",
            "text_column",
            "label_column",
            "device",
        ),
        arguments={
            **_MODEL,
            "data": _DATA["data"] | {"help": f"Labelled rows that are new to the model. {_FILES_HELP}"},
            "--out": {"metavar": "FOLDER", "required": True, "help": "The folder for the copy."},
            **_JSON,
        },
    ),
    "audit": Command(
        summary="Rank a file's rows by how likely their label is to be wrong.",
        usage="FILE --out FILE",
        example="tickets.csv --out suspects.csv",
        schema=settings.AuditSettings,
        common=("text_column", "label_column", "group_column", "model"),
        arguments={"data": _PATH["path"], **_OUT_FILE},
    ),
    "select": Command(
        summary="Choose the unlabelled rows that are most worth labelling next.",
        usage="MODEL FILE --count N",
        example="run unlabelled.csv --count 200 --out to-label.csv",
        schema=settings.SelectSettings,
        common=("count", "text_column", "device"),
        arguments=_MODEL | _DATA | _OUT_FILE,
    ),
    "search": Command(
        summary="Train with many settings, and keep the best model.",
        usage="--train FILE --out FOLDER",
        example="--train tickets.csv --out search --trials 20",
        schema=settings.SearchSettings,
        common=("train", "out", "trials", "timeout", "space", "jobs", "method", "model", "dev", "resume"),
        arguments=_CONFIG | _JSON,
    ),
    "distill": Command(
        summary="Train a small, fast model to give a trained model's answers.",
        usage="TEACHER --texts FILE --out RUN",
        example="run --texts tickets.csv --out student",
        schema=settings.DistillSettings,
        common=("teacher", "texts", "out", "method", "model", "dev", "layers", "num_epochs", "resume"),
        arguments=_CONFIG | _JSON,
    ),
    "export": Command(
        summary="Write a trained model as ONNX, or for sentence-transformers.",
        usage="MODEL --out FOLDER",
        example="run --out exported --int8",
        arguments={
            "model": {"metavar": "MODEL", "help": "A run's folder, a model's folder, or a hub name."},
            "--out": {"metavar": "FOLDER", "required": True, "help": "The folder for the export."},
            "--format": {
                "choices": ["onnx", "sentence-transformers"],
                "default": "onnx",
                "help": "ONNX, the default, runs without torch. The other is for a few-shot model.",
            },
            "--int8": {
                "action": "store_true",
                "help": "Quantize the weights. The model is then faster on a CPU, and slightly less exact.",
            },
            "--overwrite": {
                "action": "store_true",
                "help": "Replace the model in --out even if export did not write it, or if it was edited.",
            },
        },
    ),
    "prepare": Command(
        summary="Tokenize a file once, and save it as Parquet.",
        usage="FILE --out FILE.parquet",
        example="tickets.csv --out tickets.parquet --max-length 128",
        schema=settings.PrepareSettings,
        common=("model", "max_length", "text_column"),
        arguments={
            **_PATH,
            "--out": {"metavar": "FILE.parquet", "required": True, "help": "The file to write."},
            "--ray": {
                "nargs": "?",
                "const": True,
                "default": False,
                "metavar": "ADDRESS",
                "help": "Share the files among Ray's workers: on this machine, or in the cluster at ADDRESS.",
            },
        },
    ),
}
