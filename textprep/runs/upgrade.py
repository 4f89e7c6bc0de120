"""Every migration of what an earlier release stored. The rest of the code knows only today's formats.

A `version` here is that of the folder's record when the run began. Model folders, exports and prepared files
need no migration, because each of their versions only added entries, which have defaults.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from textprep.base.hub import ModelFiles
from textprep.base.ownership import FORMAT_VERSION, RECORD_FILE
from textprep.base.storage import read_json
from textprep.data.rules import Rules
from textprep.data.splits import history
from textprep.errors import TextprepError
from textprep.inference import model_folder
from textprep.steps.tokenizer import Tokenizer
from textprep.steps.tokenizer_files import definition_in, read_if_present
from textprep.tasks import Task
from textprep.tasks.multi_label import MultiLabel
from textprep.training.state import CHECKPOINT_FILES, Identity

if TYPE_CHECKING:
    from torch import Tensor

    from textprep.model.classifier import Classifier
    from textprep.runs.folder import RunFolder
    from textprep.runs.recipe import Recipe

# Patterns that tell our files from another tool's of the same name.
_REPORT = '<p class="kind">textprep '
_CHECKPOINT = r'^\{"version": (\d+), "identity": \{"settings"'
_SEARCH = r'^\{\n  "version": \d+,\n  "worker": "\w{32}",\n  "shared": (true|false)'
_RUN_FILES = {
    "settings.json": r'(?s)^\{\n  "version": 1,.*"keep_checkpoints"',
    "metrics.json": r'^\{\n  "version": 1,\n  "title"',
    "log.jsonl": r'^(\{"kind": |$)',
    "report.html": _REPORT,
}
_SEARCH_FILES = {
    "search.json": _SEARCH,
    "best.html": _REPORT,
    "best.json": '"metric"',
    "trials.json": '"direction"',
    "model/trial.json": '"trial"',
}


def rules_of(version: int) -> Rules:
    """Return the rules by which a run of this version read and split its rows."""
    return Rules(
        reads_compound_cells=version >= 2,
        pools_rare_label_sets=version >= 2,
        counts_every_vote=version >= 3,
        compares_model_inputs=version >= 3,
        avoids_learnt_rows=version >= 3,
        inherits_safeguards=version >= 4,
        follows_language=version >= 4,
        finds_every_row=version >= 4,
        settles_labels=version >= 4,
        reads_whole_texts=version >= 4,
    )


def starting_model(start: ModelFiles, version: int) -> ModelFiles:
    """Hide what a model says of itself from a run that began before version 3, which did not read that."""
    return start if version >= 3 else start.without(model_folder.RECORD_FILE, "modules.json")


def tokenizer_of(start: ModelFiles, control_tokens: bool | None, version: int) -> Tokenizer | None:
    """Load a tokenizer as version 1 did, which took tokenizer.json as it was. Return None for later runs."""
    if version >= 2:
        return None
    config = {"textprep_control_tokens": False} | read_if_present(start, "tokenizer_config.json")
    if control_tokens is None:
        control_tokens = config["textprep_control_tokens"]
    config["truncation_side"] = "right"
    return Tokenizer(definition_in(start, config), config, bool(control_tokens), "auto")


def detected_settings(resumed: Mapping[str, Any], given: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Return the columns and the task that a resumed run found before version 4, which finds others."""
    names = ("text_column", "pair_column", "label_column", "task") if version < 4 else ()
    return {name: resumed[name] for name in names if resumed.get(name) and given.get(name) is None}


def recipe_of(recipe: "Recipe", version: int) -> "Recipe":
    """End a run as it would have ended."""
    if version < 2 and isinstance(recipe.task, MultiLabel):  # It tuned no threshold.
        recipe = replace(recipe, task=recipe.task.with_threshold(recipe.task.threshold or 0.5))
    if version < 3:
        recipe = replace(recipe, folds=None, may_cross_validate=False)
    if version < 4:
        recipe = replace(recipe, refits=False, fewest_rows_to_choose=0, further_fits_build_on_first=False)
    return recipe


def identity_of(stored: Identity, version: int) -> Identity:
    """Name version 1's only method. Before version 3, a prepared file's text steps were not listed."""
    settings = {"method": "fine-tune"} | stored.settings
    if version < 3 and settings.get("text_steps") == []:
        del settings["text_steps"]
    return replace(stored, settings=settings)


def search_settings(settings: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Name the learning rate that all trials of fine-tuning had in version 1 of a search's own record."""
    is_open = not (settings.get("learning_rate") or "learning_rate" in settings.get("space", {}))
    had_fixed_rate = version < 2 and is_open and settings.get("method") != "few-shot"
    return {**settings, "learning_rate": 3e-5} if had_fixed_rate else dict(settings)


def move_trial(search: "RunFolder", trial: Path) -> None:
    """Move a trial's folder to `trial` from `running/`, where a search of version 1 trained it."""
    earlier = search.path / "running" / trial.name
    if search.record.began_in_version == 1 and (earlier / RECORD_FILE).exists():
        trial.parent.mkdir(exist_ok=True)
        earlier.rename(trial)


def checkpoint_tensors(
    groups: Mapping[str, dict[str, "Tensor"]], model: "Classifier", task: Task
) -> dict[str, dict[str, Any]]:
    """Give a checkpoint's weights today's names, and return its best outputs as arrays of outcomes."""
    outputs = {name: tensor.clone().numpy() for name, tensor in groups["best_outputs"].items()}
    if (logits := outputs.get("outputs")) is not None:  # Version 1 kept only the logits and the targets.
        outcomes = task.outcomes(logits, outputs["targets"])._asdict()
        outputs = outcomes | {"logits": logits, "logit_rows": np.arange(len(logits))}
    renamed = {name: weight_names(group, model) for name, group in groups.items() if name != "best_outputs"}
    return renamed | {"best_outputs": outputs}


def weight_names(tensors: dict[str, "Tensor"], model: "Classifier") -> dict[str, "Tensor"]:
    """Give today's names to a checkpoint's weights, or to their optimizer state, which is `name:key`.

    Version 1 had RoBERTa's encoder at the top of the model. A family that ran through transformers when the
    checkpoint was written has transformers' names, after `model.`.
    """
    import torch

    from textprep.model.packed import PackedClassifier
    from textprep.model.weight_names import plain_names, their_names

    if not isinstance(model, PackedClassifier):
        return tensors
    family = model.encoder.config.family
    if not any(key.startswith("model.") for key in tensors):
        return {re.sub(r"^(?=embeddings\.|layers\.)", "encoder.", key): t for key, t in tensors.items()}
    ours = {key: tensor for key, tensor in tensors.items() if not key.startswith("model.")}
    theirs = plain_names({key.removeprefix("model."): t for key, t in tensors.items()}, family)
    suffixes = {"".join(key.partition(":")[1:]) for key in theirs}
    for name in model.state_dict():
        for suffix in suffixes:
            keys = [their_name + suffix for their_name in their_names(name, family)]
            if keys[0] in theirs:  # Frozen weights have no optimizer state.
                parts = [theirs[key] for key in keys]
                ours[name + suffix] = torch.cat(parts) if parts[0].ndim else parts[0]
    return ours


def recognise_files(folder: "RunFolder", *, has_record: bool) -> list[Path]:
    """Return the files that are ours though the record lacks them, and note the version that they began in.

    Version 1 kept no record, a copy of a folder may have lost its hidden files, and a checkpoint may have
    been copied here by itself, as from a backup.
    """
    states = set(folder.checkpoints.glob("step-????????/state.json")) - set(folder.recorded_files())
    versions = {state.parent: int(match[1]) for state in states if (match := _find(_CHECKPOINT, state))}
    found = [step / name for step in versions for name in CHECKPOINT_FILES]
    if not has_record:
        found += _files_without_record(folder)
        keys = [path for path in (folder.row_keys, folder.dev_keys) if _find(re.escape(history.RECORD), path)]
        if versions or (found and not keys):
            folder.record.began_in_version = min(max(versions.values(), default=1), FORMAT_VERSION)
        found += keys
    return found


def _files_without_record(folder: "RunFolder") -> Iterator[Path]:
    """Recognise by their content the files of a run or a search whose folder has no record."""
    search = _find(_SEARCH, folder.search)
    patterns = _RUN_FILES | (_SEARCH_FILES if search else {})
    found = {name for name, pattern in patterns.items() if _find(pattern, folder.path / name)}
    if not (search or (folder.path / RECORD_FILE).exists() or {"settings.json", "log.jsonl"} <= found):
        return
    yield from (folder.path / name for name in found)
    if search and search[1] == "false":
        yield from (folder.path / "study.db", folder.path / "study.db-journal")
    if _find('"label_columns"', folder.model / "textprep.json"):
        yield from (folder.model / name for name in model_folder.FILES)
    for step in folder.checkpoints.glob("step-????????.damaged"):
        yield from (step / name for name in CHECKPOINT_FILES)
    with suppress(TextprepError, KeyError, TypeError):
        settings = read_json(folder.search)["settings"] if search else read_json(folder.settings)
        if settings.get("test") and _find("prediction", folder.predictions):
            yield folder.predictions
        if settings.get("tensorboard"):
            yield from folder.tensorboard.glob(f"{'trial-*/' if search else ''}events.out.tfevents.*")


def _find(pattern: str, path: Path) -> re.Match[str] | None:
    """Search the start of a file, if there is one."""
    with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
        return re.search(pattern, file.read(2**16))
    return None
