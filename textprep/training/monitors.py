"""The callbacks that every run has: a progress bar, a JSON Lines log and TensorBoard."""

import json
import logging
import sys
import uuid
from pathlib import Path
from typing import Any

from tqdm import tqdm

from textprep.errors import TextprepError, import_extra
from textprep.ownership import OwnedFolder
from textprep.training.events import Event

logger = logging.getLogger(__name__)


def brief(scores: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in scores.items() if isinstance(value, float))


class ProgressBar:
    def __init__(self) -> None:
        self._bar: Any = None

    def __call__(self, event: Event) -> None:
        if event.kind == "start":
            # In a log file, each refresh is a line to scroll past.
            interval = 0.2 if sys.stderr.isatty() else 30
            self._bar = tqdm(
                total=event.total_steps,
                initial=event.step,
                unit="step",
                mininterval=interval,
                maxinterval=2 * interval,
                dynamic_ncols=True,
            )
        elif event.kind == "step":
            self._bar.update()
        elif event.kind == "log":
            loss, speed = event.values["loss"], event.values["rows_per_second"]
            self._bar.set_postfix_str(f"loss {loss:.4f}, {speed:,.0f} rows/s", refresh=False)
        elif event.kind == "evaluation":
            with self._bar.external_write_mode(file=sys.stderr):
                logger.info("Step %d, dev: %s", event.step, brief(event.values))
        elif event.kind == "end":
            self.close()

    def close(self) -> None:
        if self._bar is not None:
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
                f"Cannot write {self._path}: {error.strerror}. Make room on the disk, then --resume."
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
            for name, value in event.values.items():
                if isinstance(value, float):
                    self._writer.add_scalar(
                        f"{'train' if event.kind == 'log' else 'dev'}/{name}", value, event.step
                    )

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
