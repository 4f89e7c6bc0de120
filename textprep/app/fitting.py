"""`fit`: fine-tune on DataPipe graphs of your own."""

from collections.abc import Sequence
from typing import Any

from torch.utils.data import IterDataPipe

from textprep.app.console import notices, only_warnings
from textprep.app.encoder import Encoder
from textprep.app.run import Job, open_site, run
from textprep.config.loading import Config, load_settings
from textprep.config.settings import FitSettings
from textprep.errors import TextprepError
from textprep.frames.columns import Columns
from textprep.frames.labels import Kind, Task
from textprep.pipes.batch import batcher_of
from textprep.steps.tokenizer import Tokenizer
from textprep.training.events import Callback


@notices()
def fit(
    train: IterDataPipe,
    dev: IterDataPipe | None = None,
    *,
    labels: Sequence[str],
    task: Kind = "classification",
    tokenizer: Tokenizer | None = None,
    pairs: bool = False,
    config: Config = None,
    callbacks: Sequence[Callback] = (),
    **settings: Any,
) -> dict[str, Any]:
    """Like `train`, but on graphs that end in `batch_frames(...).to_tensors(...)`. Returns the metrics.

    Their frames hold `input_ids` and `label`, and `labels` names the model's outputs. `tokenizer`, `pairs`,
    `max_length` and `keep` say how the ids were made, so that the saved model treats new text alike.
    """
    options = load_settings(FitSettings, config, **settings)
    only_warnings(options.quiet)
    if options.batch_size or options.max_tokens:
        raise TextprepError("The graph decides the batches: give batch_size and max_tokens to batch_frames.")
    if dev is None and (options.patience or options.target_score is not None):
        raise TextprepError("patience and target_score need a dev graph to score.")
    outputs = Task(task, tuple(map(str, labels)), numbered=True)
    fewest, most = {"classification": (2, None), "multi-label": (1, None), "regression": (1, 1)}.get(
        task, (0, -1)
    )
    if not fewest <= len(set(outputs.labels)) == len(labels) <= (most or len(labels)):
        raise TextprepError(
            "`labels` takes two or more different names for 'classification', one or more for 'multi-label', "
            f"and one for 'regression'. Got {list(labels)} for {task!r}."
        )
    batching = batcher_of(train).batching.options
    resolved = {"batch_size": batching.batch_size, "max_tokens": batching.max_tokens}
    if options.num_epochs is None and options.max_steps is None:
        resolved["num_epochs"] = 3
    columns = Columns("text", "pair" if pairs else None, ("label",))
    job = Job(outputs, columns, Encoder.from_settings(options, tokenizer), train, dev)
    with open_site(options) as site:
        return run(job, options.model_copy(update=resolved), site, callbacks)
