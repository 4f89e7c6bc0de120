"""Predict a whole input, into a table or into a file. A job from files to a file can be resumed."""

import hashlib
import logging
import os
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.base.storage import StrPath
from textprep.config.settings import PredictSettings
from textprep.data.opening import input_files, known_row_count, open_data
from textprep.errors import TextprepError
from textprep.frames.sources import STANDARD_STREAM
from textprep.frames.writing import write_frames
from textprep.inference.fallback import Fallback
from textprep.inference.given_files import WatchedFiles
from textprep.inference.journal import Job, Journal, open_journal
from textprep.inference.outputs import checked_output
from textprep.inference.paid_answers import open_paid_answers
from textprep.inference.predictor import Predictor

logger = logging.getLogger(__name__)

_PROBE_TEXTS = ["It was not what I had hoped for.", "Please send the 2 invoices by Friday, thanks!", "a"]


def predict_all(
    model: Predictor,
    data: Any,
    out: StrPath | None,
    options: PredictSettings,
    *,
    fallback: Fallback | None = None,
    shows_progress: bool = False,
) -> Any:
    """Return the rows with their answers as a table, or write them to `out` and return their number."""
    inputs = input_files(data)
    file = path = None
    if out is not None:
        file = checked_output(out, "predict", inputs, model.files.folder, overwrite=options.overwrite)
        path = None if os.fspath(out) == "-" else Path(os.path.realpath(file.path))
    watched = WatchedFiles(inputs)
    with ExitStack() as stack:
        if fallback:
            fallback.paid = stack.enter_context(open_paid_answers(path, resume=options.resume))
        journal = stack.enter_context(_journal(model, watched, path, options, fallback))
        stack.enter_context(watched.explaining_errors())
        source = open_data(data, model.input_options(options), "no")
        source.frames = watched.checked(source.frames)
        if shows_progress:
            model = stack.enter_context(model.showing_progress(known_row_count(data)))
        frames = model.predict(source, options, journal=journal, fallback=fallback)
        if file is None:
            return pa.Table.from_batches(list(frames))
        rows = write_frames(frames, file.path, drafting=file.writing())
    if file.path != STANDARD_STREAM:
        logger.info("Wrote %s rows to %s.", f"{rows:,}", out)
    return rows


def _journal(
    model: Predictor,
    inputs: WatchedFiles,
    out: Path | None,
    options: PredictSettings,
    fallback: Fallback | None,
) -> AbstractContextManager[Journal | None]:
    if out is not None and (contents := inputs.contents):
        # Refusing a changed job would leave the user no way to use the answers that were paid for.
        has_paid = bool(fallback and fallback.paid.cells)
        job = partial(_job, model, contents, options)
        return open_journal(out, job, resume=options.resume, may_start_afresh=has_paid)
    if options.resume and not (fallback and out):
        raise TextprepError(
            "--resume needs files as the input and a file as --out. It cannot resume a job on a pipe, "
            "a table, a list, or a URL whose server does not tell one version of a file from another."
        )
    return nullcontext()


def _job(model: Predictor, contents: list[list[int]], options: PredictSettings) -> Job:
    """Describe the job. A stored job is compared with this, so the digest's parts are a stored format."""
    spec = model.spec
    preprocessor = spec.preprocessor
    parts: list[Any] = [spec.task, spec.columns, spec.sureness, spec.risk, preprocessor.tokenizer.fingerprint]
    parts += [preprocessor.max_length, preprocessor.keep, preprocessor.text_steps, bool(model.preprocess)]
    device = "cpu" if model.backend.on_cpu else "gpu"  # It decides the size of the parts.
    probe = [model.logits(preprocessor([pa.array([text])]))[0] for text in _PROBE_TEXTS]
    ignored = {"resume", "overwrite", "quiet", *options.without}
    return Job(
        contents,
        options.model_dump(mode="json", exclude=ignored) | {"device": device},
        hashlib.sha256(repr(parts).encode()).hexdigest(),
        np.concatenate(probe).tolist(),
    )
