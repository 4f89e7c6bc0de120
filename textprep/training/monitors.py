"""The callbacks that every run has: a progress display, a JSON Lines log and TensorBoard."""

import json
import logging
import sys
import time
import uuid
from pathlib import Path
from typing import Any

from tqdm import tqdm

from textprep.base.ownership import OwnedFolder
from textprep.errors import TextprepError, import_extra
from textprep.training.events import Event

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30


def brief(scores: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in scores.items() if isinstance(value, float))


class ProgressDisplay:
    """A bar on a terminal, and elsewhere a plain line now and then."""

    def __init__(self) -> None:
        self._bar = tqdm(disable=True)
        self._last_line = time.monotonic()

    def __call__(self, event: Event) -> None:
        if event.kind == "start":
            self._bar = tqdm(
                total=event.total_steps, initial=event.step, unit="step", dynamic_ncols=True, disable=None
            )
        elif event.kind == "step":
            self._bar.update()
        elif event.kind == "log":
            status = f"loss {event.values['loss']:.4f}, {event.values['rows_per_second']:,.0f} rows/s"
            is_due = time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES
            if not self._bar.disable:
                self._bar.set_postfix_str(status, refresh=False)
            elif is_due or event.step == event.total_steps:
                logger.info("Step %d/%d: %s", event.step, event.total_steps, status)
                self._last_line = time.monotonic()
        elif event.kind == "evaluation":
            with tqdm.external_write_mode(file=sys.stderr):
                logger.info("Step %d, dev: %s", event.step, brief(event.values))
        elif event.kind == "end":
            self.close()

    def close(self) -> None:
        self._bar.close()


class JsonLinesLog:
    def __init__(self, path: Path) -> None:
        self._path = path

    def __call__(self, event: Event) -> None:
        # A resumed run drops the lines that were written after its checkpoint.
        if event.kind == "start":
            self._write(event.values["history"], "w")
        elif event.kind in ("log", "evaluation"):
            self._write([{"kind": event.kind, "step": event.step, **event.values}], "a")

    def _write(self, entries: list[dict[str, Any]], mode: str) -> None:
        try:
            with self._path.open(mode, encoding="utf-8") as file:
                file.writelines(f"{json.dumps(entry)}\n" for entry in entries)
        except OSError as error:
            raise TextprepError(
                f"Cannot write {self._path}: {error.strerror}. Make room on the disk, then run again with "
                "--resume."
            ) from error


class TensorBoardLog:
    def __init__(self, owner: OwnedFolder, folder: Path) -> None:
        self._module = import_extra("torch.utils.tensorboard", extra="tensorboard", purpose="--tensorboard")
        self._owner, self._folder = owner, folder
        self._writer: Any = None

    def __call__(self, event: Event) -> None:
        if event.kind == "start":
            suffix = f".{uuid.uuid4().hex[:8]}"  # TensorBoard chooses the rest of the file's name.
            self._writer = self._module.SummaryWriter(
                self._folder, purge_step=event.step + 1, filename_suffix=suffix
            )
            self._owner.adopt(self._folder.glob(f"*{suffix}"))
        elif event.kind in ("log", "evaluation"):
            split = "train" if event.kind == "log" else "dev"
            for name, value in event.values.items():
                if isinstance(value, float):
                    self._writer.add_scalar(f"{split}/{name}", value, event.step)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
