"""What `inspect` finds in a file."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import chain, count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.data.inputs import Input, RowFilter, text_columns
from textprep.data.inspection.duplicates import NO_ANSWER, find_duplicates
from textprep.data.labelled import check_holds_no_test_rows, detect_task
from textprep.data.language import SAMPLE_ROWS, emoji_share, language_shares
from textprep.data.opening import InputOptions, as_input, files_among, read_input
from textprep.data.preprocessor import Preprocessor
from textprep.data.splits.keys import text_keys
from textprep.errors import TextprepError
from textprep.frames.blocks import store
from textprep.frames.origin import FILE_COLUMN, LINE_COLUMN, layout, place
from textprep.frames.reading import Gaps
from textprep.frames.sources import STANDARD_STREAM
from textprep.steps.columns import assign
from textprep.steps.encoding import decode
from textprep.tasks import Task
from textprep.tasks.cells import targets_as_numpy
from textprep.tasks.detection import LabelCounts

FORMAT_VERSION = 1
_EXAMPLES = 3
_EXCERPT_CHARACTERS = 120
_MOST_BINS = 12


def summarise(
    path: Any, options: InputOptions, reader_for: Callable[[list[str]], tuple[Preprocessor, str]]
) -> dict[str, Any]:
    """Describe the rows as a model would read them. Given some texts, `reader_for` chooses that model."""
    files = ["standard input" if file == STANDARD_STREAM else str(file) for file in files_among(path)]
    source, obstacle = _open(path, files[0] if files else "The table", options)
    first = next(source.frames)
    texts = source.texts(first)[0].drop_null()
    preprocessor, model = reader_for(texts[:: len(texts) // SAMPLE_ROWS + 1].to_pylist())
    scan = _Scan(RowFilter(source, needs_label=False), preprocessor.given(pairs=bool(source.columns.pair)))
    # Kept, since labels can be compared only once the task is known, and a pipe can be read only once.
    rows = store(map(scan.add, chain([first], source.frames)))

    task = labels = None
    if source.columns.labels:
        try:
            found = _find_task(scan.label_counts, source, options)
            targets = (_targets(found, frame) for frame in rows.frames())
            task, labels = found, found.summarise(filter(len, targets))
            scan.label_counts.warn_of_typos(task)
            source.reading.check(task.kind)
            check_holds_no_test_rows(path)
        except TextprepError as error:
            obstacle = str(error)
    if task and scan.label_counts.has_one_label:
        obstacle = "Every row has the same label."

    sample = next(rows.frames(seed=[0]))["text"][:SAMPLE_ROWS].to_pylist() if scan.lengths else []

    return {
        "version": FORMAT_VERSION,
        "files": files,
        "layout": layout(source.schema) | ({"export": source.tool} if source.tool else {}),
        "columns": {
            "all": [name for name in source.schema.names if name not in (FILE_COLUMN, LINE_COLUMN)],
            "text": source.columns.text,
            "pair": source.columns.pair,
            "labels": list(source.columns.labels),
        },
        "rows": scan.rows,
        "no_text": asdict(scan.usable.no_text),
        "no_label": asdict(scan.usable.no_label),
        "task": task and task.kind,
        "cannot_train": obstacle,
        **{"classes": None, "scores": None, **(labels or {})},
        **find_duplicates(rows, scan.lengths.total(), partial(_answers, task)),
        "tokens": {"model": model, **_length_summary(scan.lengths, scan.preprocessor)},
        "languages": language_shares(sample),
        "emoji_share": emoji_share(sample),
        "examples": scan.examples,
    }


@dataclass
class _Scan:
    """What one pass over the file can tell."""

    usable: RowFilter
    preprocessor: Preprocessor
    rows: int = 0
    label_counts: LabelCounts = field(default_factory=LabelCounts)
    lengths: Counter[int] = field(default_factory=Counter)
    examples: list[dict[str, Any]] = field(default_factory=list)

    def add(self, frame: pa.RecordBatch) -> pa.RecordBatch:
        """Return the rows that have a text, with a key and only an excerpt of each text."""
        self.rows += len(frame)
        rows = self.usable(frame)
        texts = text_columns(rows)
        ids = self.preprocessor(texts, truncate=False)
        lengths = ids.value_lengths().to_numpy()
        self.lengths.update(lengths.tolist())
        self.label_counts.add(rows["label"])
        self.examples += [
            self._example(rows, row) for row in range(min(len(rows), _EXAMPLES - len(self.examples)))
        ]
        if lengths.max(initial=0) > self.preprocessor.longest_row:
            ids = self.preprocessor(texts)
        # Rows count as repeated if the model is shown the same, apart from case and spacing.
        shown = decode(ids, self.preprocessor.tokenizer, skip_special=False)
        excerpts = dict(zip(("text", "pair"), map(_excerpts, texts), strict=False))
        return assign(rows, key=text_keys([_without_spaces_at_marks(shown)]), **excerpts)

    def _example(self, rows: pa.RecordBatch, row: int) -> dict[str, Any]:
        texts = text_columns(rows.slice(row, 1))
        return {
            "place": place(rows, row),
            "texts": [_excerpts(text)[0].as_py() for text in texts],
            "label": rows["label"][row].as_py(),
            "tokens": self.preprocessor.tokenizer.vocab.tokens.take(
                self.preprocessor(texts).flatten()
            ).to_pylist(),
        }


def _open(path: Any, name: str, options: InputOptions) -> tuple[Input, str | None]:
    """Open the rows with the columns that training would choose, or else with no label and the reason."""
    gaps = Gaps()
    frames = read_input(path, options, gaps)[1]
    first = next(frames)
    try:
        return as_input(name, chain([first], frames), options, "required", gaps), None
    except TextprepError as error:
        if options.label_column is not None:
            raise
        return as_input(name, chain([first], frames), options, "no", gaps), str(error)


def _without_spaces_at_marks(texts: pa.Array) -> pa.Array:
    """Strip the spaces beside special tokens such as <s>, which would else keep a text's outer spaces."""
    return pc.replace_substring_regex(texts, r"\s*([<>\[\]])\s*", r"\1")


def _excerpts(texts: pa.Array) -> pa.Array:
    starts = pc.utf8_slice_codeunits(texts, 0, _EXCERPT_CHARACTERS)
    marked = pc.utf8_replace_slice(starts, _EXCERPT_CHARACTERS - 1, _EXCERPT_CHARACTERS, "…")
    return pc.if_else(pc.equal(starts, texts), texts, marked)


def _find_task(label_counts: LabelCounts, source: Input, options: InputOptions) -> Task:
    if not label_counts.counts:
        raise TextprepError("No row has both a text and a label.")
    return detect_task(label_counts, source, options)


def _targets(task: Task, frame: pa.RecordBatch) -> np.ndarray:
    """Return the targets of the rows that have a label."""
    frame = frame.filter(frame["label"].is_valid())
    return targets_as_numpy(task.targets(frame["label"], partial(place, frame)))


def _answers(task: Task | None, frame: pa.RecordBatch) -> np.ndarray:
    answers = np.full(len(frame), NO_ANSWER)
    if task is not None:
        answers[frame["label"].is_valid().to_numpy(zero_copy_only=False)] = task.fingerprints(
            _targets(task, frame)
        )
    return answers


def _length_summary(lengths: Counter[int], preprocessor: Preprocessor) -> dict[str, Any]:
    long = sum(rows for length, rows in lengths.items() if length > preprocessor.max_length)
    truncated = 0 if preprocessor.reads_whole_texts else long
    summary: dict[str, Any] = {
        "max_length": preprocessor.max_length,
        "windowed_rows": long - truncated,
        "truncated_rows": truncated,
        "truncated_share": truncated / max(lengths.total(), 1),
    }
    if not lengths:
        return summary | {"lengths": None, "histogram": []}
    values, rows = np.array(sorted(lengths.items())).T
    shares = {"min": 0, "median": 50, "p95": 95, "p99": 99, "max": 100}
    found = np.percentile(values, list(shares.values()), weights=rows, method="inverted_cdf")
    marks = dict(zip(shares, found.tolist(), strict=True))
    return summary | {"lengths": marks, "histogram": _histogram(values, rows, marks["p99"])}


def _histogram(values: np.ndarray, rows: np.ndarray, usual_top: int) -> list[dict[str, int]]:
    """Count the rows in even bins up to `usual_top`, and in one bin for the rest.

    That last bin keeps an outlier from flattening the picture.
    """
    shortest, longest = int(values[0]), int(values[-1])
    width = next(2**power for power in count() if 2**power * (_MOST_BINS - 2) > usual_top - shortest)
    # Bins end on powers of two, as maximum lengths do.
    ends = list(range(math.ceil(shortest / width) * width, usual_top + width, width))
    ends += [longest] if longest > ends[-1] else []
    sizes = np.bincount(np.searchsorted(ends, values), rows, len(ends))
    starts = [ends[0] - width + 1, *(end + 1 for end in ends[:-1])]
    return [
        {"from": start, "to": end, "rows": int(size)}
        for start, end, size in zip(starts, ends, sizes, strict=True)
    ]
