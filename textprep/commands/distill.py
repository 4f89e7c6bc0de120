"""`distill`: a small student, taught by a trained model."""

from collections.abc import Sequence
from functools import partial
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
    given = settings_for_run(DistillSettings, texts, config, settings, stored_in="settings.json")
    only_warnings(given.quiet)

    # Only now, so that a mistake in the settings is answered without waiting for torch.
    from textprep.distilling.student import choose_student, hold_out_and_teach, read_texts
    from textprep.distilling.teacher import Teacher
    from textprep.methods import METHODS
    from textprep.methods.resolve import resolve
    from textprep.results.finish import finish
    from textprep.runs.run import open_run

    with open_run(given) as run:
        loaded = Teacher(given, run)
        rows = read_texts(given, loaded, run)
        recipe = resolve(given, rows, run, partial(choose_student, loaded))
        split = hold_out_and_teach(rows, recipe, loaded, run)
        del rows  # The split has all that is needed, and these may fill a temporary file.
        student = METHODS[recipe.method](recipe, split, run)
        return run.finished_metrics(student.identity) or finish(student, student.fit(callbacks), loaded)
