"""Fit a run's temperature and threshold to its held-out answers, and note how sure the model is of them."""

from dataclasses import replace

from textprep.inference.answers import Answers
from textprep.inference.model_folder import FEWEST_HELD_OUT, ModelSpec
from textprep.runs.methods.base import Fitting, Learner
from textprep.tasks import Task
from textprep.tasks.temperature import fit_temperature, sureness_quantiles

MIN_DEV_ROWS = 200  # For a temperature. Dev rows also choose the model, so a few of them would mislead.
MIN_OUT_OF_FOLD_ROWS = 20


def calibrate(model: Learner, fitting: Fitting, *, has_labels: bool) -> tuple[ModelSpec, Fitting, float]:
    """Fold a temperature into the head. Return the model as it will be saved, its answers, and that value.

    Without `has_labels` the targets are a teacher's answers, and a temperature fitted to those would make the
    student surer than its teacher.
    """
    recipe = model.recipe
    spec = ModelSpec(recipe.task, recipe.preprocessor, recipe.columns, recipe.needs_preprocess)
    answers = _best_to_calibrate_on(fitting)
    if answers is None:
        threshold = recipe.task.threshold or recipe.inherited_threshold
        spec = replace(spec, task=replace(recipe.task, threshold=threshold))
        return _with_sureness_of_texts(spec, model), fitting, 1.0

    is_dev = answers.source == "dev"
    rows = 0 if answers.logits is None or not model.task.has_classes else len(answers.logits)
    task = model.task.tuned(answers.outcomes)[0]
    temperature = 1.0
    # At a given threshold, a temperature would change the answers that the best step was chosen by.
    may_scale = has_labels and not recipe.settings.threshold
    if (
        may_scale
        and rows
        and len(answers.outcomes.targets) >= (MIN_DEV_ROWS if is_dev else MIN_OUT_OF_FOLD_ROWS)
    ):
        assert answers.logits is not None and answers.logit_targets is not None
        temperature = fit_temperature(task, answers.logits, answers.logit_targets)
        model.rescale(1 / temperature)
        task = task.at_temperature(temperature)
    spec = replace(spec, task=replace(recipe.task, threshold=task.threshold))
    if answers.logits is not None and rows >= (FEWEST_HELD_OUT if is_dev else MIN_OUT_OF_FOLD_ROWS):
        spec = replace(spec, sureness=sureness_quantiles(task, answers.logits / temperature))
    dev = fitting.dev and _as_saved(fitting.dev, model, task, temperature)
    out_of_fold = fitting.out_of_fold
    if out_of_fold and not out_of_fold.is_of_frozen_embeddings:
        out_of_fold = _as_saved(out_of_fold, model, task, temperature)
    return (
        _with_sureness_of_texts(spec, model),
        replace(fitting, dev=dev, out_of_fold=out_of_fold),
        temperature,
    )


def _with_sureness_of_texts(spec: ModelSpec, model: Learner) -> ModelSpec:
    """Measure how sure the model is of unlabelled texts that it has not learnt, unless dev rows have told."""
    guesses = model.split.guesses
    if spec.sureness or not guesses or guesses.unlearnt_ids is None:
        return spec
    logits = model.predictor(model.training_spec).logits(guesses.unlearnt_ids)
    return replace(spec, sureness=sureness_quantiles(model.task, logits))


def _best_to_calibrate_on(fitting: Fitting) -> Answers | None:
    """Choose the dev rows, which the saved model itself answers, unless they are few."""
    dev = fitting.dev
    if dev and (len(dev.outcomes.targets) >= MIN_DEV_ROWS or not fitting.out_of_fold):
        return dev
    return fitting.out_of_fold


def _as_saved(answers: Answers, model: Learner, task: Task, temperature: float) -> Answers:
    """Return the answers with the saved model's temperature and threshold."""
    if temperature != 1 and answers.logits is not None:
        logits = answers.logits / temperature
        if len(logits) < len(answers.outcomes.targets):  # With very many labels, only some logits are kept.
            answers = model.answer_dev_rows()
        else:
            answers = replace(
                answers, outcomes=task.outcomes(logits, answers.outcomes.targets), logits=logits
            )
    return replace(answers, outcomes=task.tuned(answers.outcomes)[1])
