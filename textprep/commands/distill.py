"""`distill`: a small student, taught by a trained model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from textprep.config.loading import Config
from textprep.config.run_settings import settings_for_run
from textprep.config.settings import DistillSettings
from textprep.notices import notices, only_warnings
from textprep.storage import StrPath

if TYPE_CHECKING:
    from textprep.training.events import Callback


@notices()
def distill(
    teacher: StrPath | None = None,
    texts: Any = None,
    *,
    config: Config = None,
    callbacks: Sequence["Callback"] = (),
    **settings: Any,
) -> dict[str, Any]:
    """Train a student on a teacher's probabilities for files or a table of texts, and return its metrics.

    The settings are the flags of `textprep distill`, with underscores. They override `config`.
    """
    settings |= {} if teacher is None else {"teacher": teacher}
    options = settings_for_run(DistillSettings, texts, config, settings, stored_in="settings.json")
    only_warnings(options.quiet)

    # Only now, so that a mistake in the settings is answered without waiting for torch.
    from textprep.distilling.student import student_run
    from textprep.runs.context import open_run
    from textprep.runs.defaults import as_begun
    from textprep.runs.run import run

    with open_run(options) as context:
        data, options = student_run(as_begun(options, context), context)
        return run(data, options, context, callbacks)
