"""A run's folder: who may write to it, and what it holds."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from textprep.config.settings import RunSettings
from textprep.errors import TextprepError
from textprep.storage import StrPath, remove, remove_drafts
from textprep.training.checkpoints import steps_in
from textprep.training.ranks import Ranks


class RunFolder:
    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).expanduser()
        self.model = self.path / "model"
        self.metrics = self.path / "metrics.json"  # Written last: it marks the run as finished.
        self.settings = self.path / "settings.json"
        self.report = self.path / "report.html"
        self.predictions = self.path / "predictions.csv"
        self.log = self.path / "log.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.tensorboard = self.path / "tensorboard"
        self._marker = self.path / ".textprep-run"  # Files of the names above may also be the user's own.

    @contextmanager
    def claimed(self, settings: RunSettings, ranks: Ranks) -> Iterator[None]:
        """Hold the folder against other runs, and refuse to replace what it holds unasked."""
        with ExitStack() as held:

            def claim() -> None:
                held.enter_context(locked(self.path))
                self._check_nothing_is_lost(settings)
                remove_drafts(self.path)

            ranks.on_main(claim)
            yield

    def begin(self, *, keep_checkpoints: bool) -> None:
        """The old model stays until a new one replaces it: this run may have started from it."""
        progress = [] if keep_checkpoints else [*self.checkpoints.glob("step-*"), self.tensorboard, self.log]
        for path in [self.metrics, self.report, self.predictions, *progress]:
            remove(path)
        self._marker.touch()

    def _check_nothing_is_lost(self, settings: RunSettings) -> None:
        if (self.path / "model.safetensors").exists():
            raise TextprepError(f"{self.path} is a model's folder. Choose another --out.")
        is_ours = self._marker.exists() or steps_in(self.checkpoints)
        if settings.overwrite or (settings.resume and is_ours):
            return
        if is_ours and self.metrics.exists():
            raise TextprepError(
                f"{self.path} holds a finished run. Choose another --out, or add --overwrite."
            )
        if steps_in(self.checkpoints):
            raise TextprepError(
                f"{self.path} holds an unfinished run. Continue it with --resume, or add --overwrite."
            )
        # A run of ours that died before its first checkpoint has left nothing of value.
        others = [self.metrics, self.settings, self.report, self.predictions, self.log, self.tensorboard]
        for path in [self.model, *([] if is_ours else others)]:
            if path.exists():
                raise TextprepError(f"{path} exists already. Choose another --out, or add --overwrite.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees this lock when the process dies, however it dies."""
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise TextprepError(f"Another run is using {folder}. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise TextprepError(f"Cannot write to the folder {folder}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()
