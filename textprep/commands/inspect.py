"""`inspect`: a file as training would see it."""

from typing import Any, Unpack

from textprep.base.notices import notices, only_warnings
from textprep.config.documented import takes_settings
from textprep.config.keywords import InspectKeywords
from textprep.config.loading import load_settings
from textprep.config.settings import InspectSettings
from textprep.config.values import Data
from textprep.data.inspection.summary import summarise
from textprep.data.language import MULTILINGUAL_SENTENCE_MODEL, is_english
from textprep.data.opening import InputOptions
from textprep.data.prepared import PreparedFiles
from textprep.data.preprocessor import Preprocessor
from textprep.report.notebook import shown_as
from textprep.runs.choices import Choices


@takes_settings(InspectSettings)
@shown_as("inspection")
@notices()
def inspect(path: Data, **settings: Unpack[InspectKeywords]) -> dict[str, Any]:
    """Summarise rows as training would read them, without loading a model's weights.

    The summary has these entries:

    - `version` is 1. `files` lists the files, and `rows` counts their rows.
    - `layout` has the first file's `format`, and where they apply its `encoding`, `delimiter`, `quoted`,
      `header`, `sheet`, and as `export` the annotation tool that wrote it.
    - `columns` has `all` the columns, and those that were chosen as `text`, `pair` and `labels`.
    - `no_text` and `no_label` count the `rows` that training would leave out, with the first ten `places`.
    - `task` is `classification`, `multi-label`, `regression` or None. `cannot_train` is None, or the reason
      why `train` would refuse the rows.
    - `classes` counts each label's rows. For regression, `scores` has the labels' `min`, `mean` and `max`.
    - `duplicates` counts the `texts` that occur more than once and their `rows`, with five `examples`.
      `conflicts` does the same for the texts that occur with different labels.
    - `tokens` names the `model` whose tokenizer counted them. It has their `lengths` before any cut (`min`,
      `median`, `p95`, `p99` and `max`) and a `histogram`. `truncated_rows` and `truncated_share` count the
      rows that are cut at `max_length`, and `windowed_rows` those that are longer but are read whole.
    - `languages` has each language's or script's share of the rows, and `emoji_share` that of the rows with
      emoji.
    - `examples` has the first three rows, with the `tokens` that the model gets.

    Args:
        path: A file, a glob, a folder, a list of these, or a table. The rows need no labels.

    Returns:
        Plain JSON values: the layout and columns that were detected, the labels, the faulty and repeated
        rows, the languages, and the lengths in tokens.
    """
    only_warnings(True)  # The summary says all that the notices would.
    choices = Choices(load_settings(InspectSettings, **settings))
    choices.offer(**PreparedFiles.among(path).defaults())

    def reader_for(texts: list[str]) -> tuple[Preprocessor, str]:
        if choices.is_open("model") and not is_english(texts, knows_emoji=True):
            choices.offer(model=MULTILINGUAL_SENTENCE_MODEL)
        model = choices.model()
        return choices.preprocessor(model), str(model)

    return summarise(path, InputOptions.of(choices.settings), reader_for)
