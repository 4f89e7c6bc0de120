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
        **preprocessing,
    )


def write_derived_card(source: ModelFiles, folder: Path, heading: str, paragraph: str) -> None:
    """Give a model's copy or export the card of its source, with a section on what is different."""
    card = source.folder and source.find("README.md")
    if card:
        text = card.read_text(encoding="utf-8", errors="replace")
    else:
        origin = "a local model" if source.folder else _plain(source.name)
        front = yaml.safe_dump({"library_name": "textprep", "pipeline_tag": "text-classification"})
        text = f"---\n{front}---\n\n# A text classifier\n\nThis folder was made by textprep from {origin}.\n"
    (folder / "README.md").write_text(f"{text.rstrip()}\n\n## {heading}\n\n{paragraph}\n", encoding="utf-8")


def _plain(text: str) -> str:
    """Return Markdown that shows as `text`, on one line."""
    shown = "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text.strip())
    return html.escape(_MARKUP.sub(r"\\\g<0>", shown), quote=False)
