"""A run's folder: what it holds, and when a new run may write to it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from textprep.config.settings import DataSettings, RunSettings
from textprep.errors import TextprepError
from textprep.frames.sources import expand_paths
from textprep.inference import model_folder
from textprep.ownership import FORMAT_VERSION, RECORD_FILE, OwnedFolder
from textprep.storage import StrPath, check_not_an_input, read_json
from textprep.training import checkpoints

_REPORT_MARK = '<p class="kind">textprep '


class RunFolder(OwnedFolder):
    def __init__(self, path: StrPath) -> None:
        super().__init__(path)
        self.model = self.path / "model"
        self.metrics = self.path / "metrics.json"  # Written last: it marks the run as finished.
        self.settings = self.path / "settings.json"
        self.report = self.path / "report.html"
        self.predictions = self.path / "predictions.csv"
        self.log = self.path / "log.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.tensorboard = self.path / "tensorboard"
        self.search = self.path / "search.json"

    def check_can_train(self, settings: RunSettings) -> None:
        steps = self.checkpoints.glob("step-????????")
        in_checkpoints = [step / name for step in steps for name in checkpoints.FILES]
        self.check_outputs(settings, [self.settings, self.log, self.checkpoints / "step-", *in_checkpoints])
        is_search = self.own_files(self.search)
        if settings.overwrite or (settings.resume and not is_search):
            return
        if is_search or self.own_files(self.metrics):
            held = "search" if is_search else "finished run"
            raise TextprepError(f"{self.path} holds a {held}. Choose another --out, or add --overwrite.")
        # A run that died before its first checkpoint has left nothing of value.
        if self.own_files(self.checkpoints) or self.own_files(self.model):
            raise TextprepError(
                f"{self.path} holds an unfinished run. Continue it with --resume, or add --overwrite."
            )

    def check_outputs(self, settings: RunSettings, others: Iterable[Path]) -> None:
        """Refuse, before any work, if the run would have to replace an input or someone else's file."""
        if (self.path / "model.safetensors").exists():
            raise TextprepError(f"{self.path} is a model's folder. Choose another --out.")
        inputs, has_test = [], False
        if isinstance(settings, DataSettings):
            inputs = expand_paths([*settings.train, *(settings.dev or []), *(settings.test or [])])
            has_test = settings.test is not None
        check_not_an_input(self.recorded_files(), inputs)
        # In a folder that is new to us, these would pass for the run's own even if it never wrote to them.
        is_new = not self.record.files
        model = [self.model] if is_new else [self.model / name for name in model_folder.FILES]
        predictions = [self.predictions] if has_test or is_new else []
        if self.model.is_dir() and not any(self.model.iterdir()):
            model = []
        self.check_free([*model, *predictions, self.metrics, self.report, *others])

    def resumes_version_1(self, settings: RunSettings) -> bool:
        return settings.resume and self.record.began_in_version == 1

    def begin(self, *, afresh: bool) -> None:
        """Delete an earlier run's results. Its model stays until a new one replaces it."""
        self.remove(self.metrics)
        stale = {self.report, self.predictions}
        if afresh:
            self.record.began_in_version = FORMAT_VERSION
            stale = {self.path / Path(name).parts[0] for name in self.record.files}
            stale -= {self.model, self.settings}
        for path in sorted(stale):
            self.remove(path)

    def _unrecorded_files(self) -> Iterator[Path]:
        """Version 1 kept no record, so each file of its runs and searches is told by its content."""
        marks = {
            "settings.json": '"save_steps"',
            "search.json": '"worker"',
            "metrics.json": '{\n  "version": 1,\n  "title"',
            "log.jsonl": '{"kind": ',
            "report.html": _REPORT_MARK,
            "best.html": _REPORT_MARK,
            "best.json": '"metric"',
            "trials.json": '"direction"',
            "study.db": "SQLite format 3",
            "model/trial.json": '"trial"',
        }
        found = {name for name, mark in marks.items() if mark in _start_of(self.path / name)}
        is_marked = (self.path / RECORD_FILE).exists()
        if not (is_marked or {"settings.json", "log.jsonl"} <= found or "search.json" in found):
            return
        yield from (self.path / name for name in found)
        if self.log.is_file() and not self.log.stat().st_size:
            yield self.log
        if "study.db" in found:
            yield self.path / "study.db-journal"
        if '"label_columns"' in _start_of(self.model / "textprep.json"):
            yield from (self.model / name for name in model_folder.FILES)
        for step in self.checkpoints.glob("step-????????*"):
            if step.suffix == ".damaged" or '"identity"' in _start_of(step / "state.json"):
                yield from (step / name for name in checkpoints.FILES)
        with suppress(TextprepError, KeyError, TypeError):
            is_search = "search.json" in found
            settings = read_json(self.search)["settings"] if is_search else read_json(self.settings)
            if settings.get("test") and "prediction" in _start_of(self.predictions):
                yield self.predictions
            if settings.get("tensorboard"):
                yield from self.tensorboard.glob(f"{'trial-*/' * is_search}events.out.tfevents.*")


def _start_of(path: Path) -> str:
    with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
        return file.read(2**16)
    return ""
