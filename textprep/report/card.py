"""A model folder's README.md. It may be published, so it holds no row's text and no local path."""

import html
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from textprep.base.hub import ModelFiles
from textprep.report.page import render
from textprep.report.verdict import SCORE_NAMES, scored_splits, verdict
from textprep.tasks import Task

# Markdown's punctuation, but for a hyphen or an underscore inside a word, which is only itself.
_MARKUP = re.compile(r"[!#$()*+./:=@\[\\\]^`{|}~]|(?<![^\W_])[-_]|[-_](?![^\W_])")
_MOST_LABELS = 200
# The parts of a card that may not hold for a copy or an export.
_LABELS = re.compile(r"## Labels\n\n(- .*\n)+(\n`\w+\.json` lists all .*\n)?")
_THRESHOLD = re.compile(r"(?<=A label is predicted when its probability is above )\S+(?=\. Only textprep)")
_PIPELINE = re.compile(r"\n```python\nfrom transformers import pipeline\n\npipe = .*\npipe\(.*\n```\n")
_UNFOUNDED_CLAIM = " The saved model is usually a little better."  # Earlier releases wrote it.


def render_card(
    *,
    title: str | None,
    base_model: str | None,
    task: Task,
    metrics: Mapping[str, Any],
    metric: str,
    text_steps: Sequence[Mapping[str, Any]],
    sentence_pooling: str | None,
    has_encoder: bool,
    **preprocessing: Any,
) -> str:
    front: dict[str, Any] = {"pipeline_tag": "text-classification", "tags": ["textprep", task.kind]}
    front |= {"library_name": "transformers" if has_encoder and not sentence_pooling else "textprep"}
    front |= {"base_model": base_model} if base_model and has_encoder else {}
    return render(
        "card.md",
        front=yaml.safe_dump(front),
        title=title or f"{task.kind.capitalize()} model",
        base_model=base_model,
        task=task,
        metrics=metrics,
        splits=scored_splits(metrics),
        verdict=verdict(metrics, metric, has_encoder=has_encoder),
        score_names=SCORE_NAMES,
        steps=[step.get("step") or step["function"] for step in text_steps],  # Arguments may be private.
        has_own_steps=any("function" in step for step in text_steps),
        sentence_pooling=sentence_pooling,
        has_encoder=has_encoder,
        plain=_plain,
        most_labels=_MOST_LABELS,
        **preprocessing,
    )


def write_derived_card(
    source: ModelFiles, folder: Path, sections: Mapping[str, str], *, task: Task, places: Sequence[int]
) -> None:
    """Give a model's copy or export the card of its source, brought up to date.

    `sections` has a paragraph for each heading. It replaces the one that textprep wrote there before.
    `places` has the place of each output's label, if the labels were renamed.
    """
    text = _card_of(source).replace(_UNFOUNDED_CLAIM, "")
    text = _THRESHOLD.sub(str(task.threshold), text)
    if places:
        text = _LABELS.sub(lambda _: _renamed_labels(task.labels, len(places)), text)
    if (folder / "model.onnx").exists():
        text = _PIPELINE.sub("", text).replace("library_name: transformers\n", "library_name: textprep\n")
    for heading, paragraph in sections.items():
        text = re.sub(rf"\n## {heading}\n\nThis (copy|folder) (was|is) .*\n", "", text)
        text = f"{text.rstrip()}\n\n## {heading}\n\n{paragraph}\n"
    (folder / "README.md").write_text(text, encoding="utf-8")


def _card_of(source: ModelFiles) -> str:
    """Return the text of a local model's card, or else that of a card which only names the model."""
    if card := source.folder and source.find("README.md"):
        return card.read_text(encoding="utf-8", errors="replace")
    origin = "a local model" if source.folder else _plain(source.name)
    front = yaml.safe_dump({"library_name": "textprep", "pipeline_tag": "text-classification"})
    return f"---\n{front}---\n\n# A text classifier\n\nThis folder was made by textprep from {origin}.\n"


def _renamed_labels(labels: Sequence[str], outputs: int) -> str:
    items = "".join(f"- {_plain(label)}\n" for label in labels[:_MOST_LABELS])
    note = f"`textprep.json` lists all {len(labels):,} labels. Only textprep gives them these names."
    if len(labels) < outputs:
        note += " Any scores above were measured before some labels were merged."
    return f"## Labels\n\n{items}\n{note}\n"


def _plain(text: str) -> str:
    """Return Markdown that shows as `text`, on one line."""
    shown = "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text.strip())
    return html.escape(_MARKUP.sub(r"\\\g<0>", shown), quote=False)
