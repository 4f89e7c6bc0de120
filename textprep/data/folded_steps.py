"""Write text steps into a saved tokenizer's normalizer, so that other tools apply them too."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from textprep.base.hub import read_object
from textprep.base.storage import write_json
from textprep.data.preprocessor import Preprocessor
from textprep.data.text_steps import TextSteps
from textprep.steps.tokenizer_files import FOLDED_NORMALIZERS

# Python writes a sigma that ends a word in its final form, but `tokenizers` looks at one letter at a time.
_LETTER, _SKIPPED = r"[\p{Cased}&&\P{Case_Ignorable}]", r"\p{Case_Ignorable}*"
_FINAL_SIGMA = f"Σ(?<={_LETTER}{_SKIPPED}Σ)(?!{_SKIPPED}{_LETTER})"


def unfolded_steps(preprocessor: Preprocessor) -> TextSteps:
    """Return the steps that another tool must apply before the saved tokenizer."""
    return _divided(preprocessor)[0]


def fold_steps(preprocessor: Preprocessor, folder: Path) -> None:
    """Add the other steps to the tokenizer that has been saved in `folder`.

    textprep takes them out again at loading, because its fast tokenizers run only the plain rules.
    """
    folded = _divided(preprocessor)[1]
    if not folded:
        return
    path, settings = folder / "tokenizer.json", folder / "tokenizer_config.json"
    definition = read_object(path)
    own = [definition["normalizer"]] if definition["normalizer"] else []
    definition["normalizer"] = {"type": "Sequence", "normalizers": [*folded, *own]}
    path.write_text(json.dumps(definition, ensure_ascii=False), encoding="utf-8")
    write_json(settings, read_object(settings) | {FOLDED_NORMALIZERS: len(folded)})


def _divided(preprocessor: Preprocessor) -> tuple[TextSteps, list[dict[str, Any]]]:
    """Return the first steps, and normalizers for as many of the last ones as give the same ids that way.

    A sentence encoder's prefix and lower case count as steps.
    """
    steps = list(preprocessor.text_steps)
    if preprocessor.prefix:
        steps.append({"step": "prefix", "prefix": preprocessor.prefix})
    if preprocessor.lowers_case:
        steps.append({"step": "lower"})
    folded: list[dict[str, Any]] = []
    # Whoever has to run a function of their own runs the whole list, and no step may be applied twice.
    if steps and preprocessor.tokenizer.takes_more_normalizers and all("step" in step for step in steps):
        while steps and (normalizers := _normalizers(steps[-1])):
            folded = normalizers + folded
            steps.pop()
    return steps, folded


def _normalizers(step: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the normalizers that do what the step does. A user's pattern has none: the engines differ."""
    match step:
        case {"step": "lower"}:
            sigma = {"type": "Replace", "pattern": {"Regex": _FINAL_SIGMA}, "content": "ς"}
            return [sigma, {"type": "Lowercase"}]
        case {"step": "normalize", "form": form}:
            return [{"type": form}]
        case {"step": "replace", "old": old, "new": new}:
            return [{"type": "Replace", "pattern": {"String": old}, "content": new}]
    return []
