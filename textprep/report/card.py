"""A model folder's README.md. It may be published, so it holds no row's text and no local path."""

import html
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from textprep.base.hub import ModelFiles
from textprep.config.text_steps import describe_steps
from textprep.data.folded_steps import unfolded_steps
from textprep.data.preprocessor import WHOLE_TEXT
from textprep.report.page import render
from textprep.report.verdict import SCORE_NAMES, scored_splits, verdict
from textprep.tasks.risk import USUAL_LIMITS

if TYPE_CHECKING:
    from textprep.inference.model_folder import ModelSpec

# Markdown's punctuation, but for a hyphen or an underscore inside a word, which is only itself.
_MARKUP = re.compile(r"[!#$()*+./:=@\[\\\]^`{|}~]|(?<![^\W_])[-_]|[-_](?![^\W_])")
_MOST_LABELS = 200
# The parts of a card that may not hold for a copy or an export.
_LABELS = re.compile(r"## Labels\n\n(- .*\n)+(\n`\w+\.json` lists all .*\n)?")
_THRESHOLD = re.compile(r"(?<=A label is predicted when its probability is above )\S+(?=\.\s)")
_PIPELINE = re.compile(r"\n```python\nfrom transformers import pipeline\n\npipe = .*\npipe\(.*\n```\n")
_LOADING = re.compile(r"\n## Use\n\nReplace `MODEL`.*\n\n```python\nimport textprep as tp\n\n.*\n.*\n```\n")
_BEGIN = "<!-- textprep writes this part anew for each copy or export. -->"
_END = "<!-- End of that part. -->"
_OPENING = re.compile(rf"\n{re.escape(_BEGIN)}\n.*?{re.escape(_END)}\n", re.DOTALL)
# What earlier releases wrote, and is not true of a copy or an export.
_OUTDATED = re.compile(
    r" The saved model is usually a little better\.| Only textprep applies its temperature of .*"
    r"|- Only textprep applies the text steps .*\n"
)


def render_card(
    spec: "ModelSpec",
    *,
    title: str | None,
    base_model: str | None,
    metrics: Mapping[str, Any],
    metric: str,
    sentence_pooling: str | None,
    has_encoder: bool,
) -> str:
    task, reading = spec.task, spec.preprocessor
    opens_in_transformers = has_encoder and not sentence_pooling
    front: dict[str, Any] = {"pipeline_tag": "text-classification", "tags": ["textprep", task.kind]}
    front |= {"library_name": "transformers" if opens_in_transformers else "textprep"}
    front |= {"base_model": base_model} if base_model and has_encoder else {}
    return render(
        "card.md",
        front=yaml.safe_dump(front),
        title=title or f"{task.kind.capitalize()} model",
        opening=_opening(spec, "transformers" if opens_in_transformers else None, names_its_labels=True),
        base_model=base_model,
        task=task,
        metrics=metrics,
        splits=scored_splits(metrics),
        verdict=verdict(metrics, metric, has_encoder=has_encoder),
        score_names=SCORE_NAMES,
        steps=describe_steps(reading.text_steps) if reading.text_steps else "",  # Arguments may be private.
        has_own_steps=_has_own_steps(spec),
        shows_pipeline=opens_in_transformers and _suits_a_pipeline(spec),
        sentence_pooling=sentence_pooling,
        has_encoder=has_encoder,
        plain=plain,
        most_labels=_MOST_LABELS,
        max_length=None if reading.max_length == WHOLE_TEXT else reading.max_length,
        keep=reading.keep,
        has_pairs=_has_pairs(spec),
        needs_preprocess=spec.needs_preprocess,
    )


def write_derived_card(
    source: ModelFiles, folder: Path, sections: Mapping[str, str], spec: "ModelSpec"
) -> None:
    """Give a model's copy or export the card of its source, brought up to date.

    `sections` has a paragraph for each heading. It replaces the one that textprep wrote there before.
    """
    files = ModelFiles.resolve(folder)
    tool = _tool_for(files)
    text = _OUTDATED.sub("", _OPENING.sub("", _card_of(source)))
    text = _THRESHOLD.sub(str(spec.task.threshold), text)
    if spec.places:
        text = _LABELS.sub(lambda _: _renamed_labels(spec.task.labels, len(spec.places)), text)
    if tool != "transformers" or not _suits_a_pipeline(spec):
        text = _PIPELINE.sub("", text)
    if tool == "ONNX Runtime":
        text = text.replace("library_name: transformers\n", "library_name: textprep\n")
    elif tool == "sentence-transformers":
        text = _LOADING.sub("", text).replace("library_name: textprep\n", f"library_name: {tool}\n")
    title, mark, rest = text.partition("\n## ")
    text = title + _opening(spec, tool, names_its_labels=bool(files.config.get("id2label"))) + mark + rest
    for heading, paragraph in sections.items():
        text = re.sub(rf"\n## {heading}\n\nThis (copy|folder) (was|is) .*\n", "", text)
        text = f"{text.rstrip()}\n\n## {heading}\n\n{paragraph}\n"
    (folder / "README.md").write_text(text, encoding="utf-8")


def _opening(spec: "ModelSpec", tool: str | None, *, names_its_labels: bool) -> str:
    """Return the code that gives textprep's answers with `tool`, and the thresholds of any promises."""
    reading = spec.preprocessor.given(pairs=_has_pairs(spec))
    text = render(
        "other_tools.md",
        tool=None if spec.needs_preprocess or _has_own_steps(spec) else tool,
        spec=spec,
        reading=reading,
        steps=unfolded_steps(reading),
        has_pairs=_has_pairs(spec),
        names_its_labels=names_its_labels,
        limits=USUAL_LIMITS,
    ).strip()
    return f"\n{_BEGIN}\n\n{text}\n\n{_END}\n" if text else ""


def _tool_for(files: ModelFiles) -> str | None:
    """Name the other tool that opens this folder, if any does."""
    if files.find("model.onnx"):
        return "ONNX Runtime"
    if files.find("modules.json"):
        return "sentence-transformers"
    return None if files.is_ngrams or files.has_sentence_head else "transformers"


def _suits_a_pipeline(spec: "ModelSpec") -> bool:
    """Tell whether transformers' pipeline gives textprep's labels and probabilities for a short text."""
    return not (unfolded_steps(spec.preprocessor) or spec.needs_preprocess or spec.places)


def _has_pairs(spec: "ModelSpec") -> bool:
    return bool(spec.columns and spec.columns.pair)


def _has_own_steps(spec: "ModelSpec") -> bool:
    return any("function" in step for step in spec.preprocessor.text_steps)


def _card_of(source: ModelFiles) -> str:
    """Return the text of a local model's card, or else that of a card which only names the model."""
    if card := source.folder and source.find("README.md"):
        return card.read_text(encoding="utf-8", errors="replace")
    origin = "a local model" if source.folder else plain(source.name)
    front = yaml.safe_dump({"library_name": "textprep", "pipeline_tag": "text-classification"})
    return f"---\n{front}---\n\n# A text classifier\n\nThis folder was made by textprep from {origin}.\n"


def _renamed_labels(labels: Sequence[str], outputs: int) -> str:
    items = "".join(f"- {plain(label)}\n" for label in labels[:_MOST_LABELS])
    note = f"`textprep.json` lists all {len(labels):,} labels. Only textprep gives them these names."
    if len(labels) < outputs:
        note += " Any scores above were measured before some labels were merged."
    return f"## Labels\n\n{items}\n{note}\n"


def plain(text: str) -> str:
    """Return Markdown that shows as `text`, on one line."""
    shown = "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text.strip())
    return html.escape(_MARKUP.sub(r"\\\g<0>", shown), quote=False)
