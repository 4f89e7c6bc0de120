"""`distill`: a small student, taught by a trained model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from textprep.base.notices import notices, only_warnings
from textprep.base.storage import StrPath
from textprep.config.documented import takes_settings
from textprep.config.keywords import DistillKeywords
from textprep.config.loading import Config
from textprep.config.run_settings import settings_for_run
from textprep.config.settings import DistillSettings
from textprep.config.values import Data

if TYPE_CHECKING:
    from textprep.training.events import Callback


@takes_settings(DistillSettings)
@notices()
def distill(
    teacher: StrPath | None = None,
    texts: Data | None = None,
    *,
    config: Config = None,
    callbacks: Sequence["Callback"] = (),
    **settings: Unpack[DistillKeywords],
) -> dict[str, Any]:
    """Train a small, fast student to give a trained teacher's answers, and write it to the run folder `out`.

    The metrics' entry `distillation` has these keys:

    - `teacher` and `student` have each model's `rows_per_second` and `megabytes`. If the dev rows have
      labels, the teacher also has its `dev` scores.
    - `agreement` is the student's score if the teacher's answers are taken as right.
    - `differences` has the student's scores minus the teacher's, as in `compare`. It needs labelled dev rows.
    - `dev_targets` is `labels` if most dev rows have a label. Otherwise it is `teacher`: the dev rows are
      then scored against the teacher's answers, and the student gets no temperature.

    Args:
        teacher: A run's folder, a model's folder, an export or a hub name.
        texts: The texts to learn on, with or without labels: a file, a glob, a folder, a list of these,
            or a table.
        config: A YAML or JSON file of settings, or a mapping of them. The keywords override it.
        callbacks: Functions that are called with each event of the run, such as a step or an evaluation.

    Returns:
        The run's metrics. Their entry `distillation` compares the student with the teacher.
    """
    keywords = {**settings} if teacher is None else {**settings, "teacher": teacher}
    given = settings_for_run(DistillSettings, texts, config, keywords, stored_in="settings.json")
    only_warnings(given.quiet)

    # Only now, so that a mistake in the settings is answered without waiting for torch.
    from textprep.runs.distilling.student import hold_out_and_teach, read_texts
    from textprep.runs.distilling.teacher import Teacher
    from textprep.runs.execute import execute
    from textprep.runs.resolve import resolve
    from textprep.runs.run import open_run

    with open_run(given) as run:
        loaded = Teacher(given, run)
        rows = read_texts(given, loaded, run)
        recipe = resolve(given, rows, run, loaded.spec.preprocessor)
        split = hold_out_and_teach(rows, recipe, loaded, run)
        del rows  # The split has all that is needed, and these may fill a temporary file.
        return execute(recipe, split, run, callbacks, teaching=loaded)
