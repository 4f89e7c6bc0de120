"""`inspect`'s summary as text for a terminal."""

import math
from collections.abc import Iterator
from typing import Any

_BAR_WIDTH = 24
_MOST_CLASSES = 30
_TOKENS_SHOWN = 40

Summary = dict[str, Any]


def render(summary: Summary) -> str:
    sections = [
        _detected(summary),
        _labels(summary),
        _gaps(summary),
        _repeats("Duplicates", summary["duplicates"], "more than once"),
        _repeats("Conflicting labels", summary["conflicts"], "with different labels")
        if summary["task"]
        else [],
        _lengths(summary["tokens"]),
        _examples(summary["examples"]),
    ]
    return "\n\n".join(filter(None, ("\n".join(map(_printable, lines)) for lines in sections)))


def _detected(summary: Summary) -> Iterator[str]:
    files, columns, layout = summary["files"], summary["columns"], dict(summary["layout"])
    more = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
    words = [layout.pop("format"), *([layout.pop("encoding")] if "encoding" in layout else [])]
    for name, value in layout.items():
        if isinstance(value, bool):
            words.append(name if value else {"quoted": "not quoted", "header": "no header"}[name])
        elif value is not None:
            words.append(f"{name} {value!r}")
    facts = {
        "File": "".join(files[:1]) + more,
        "Format": ", ".join(words) + (" (first file)" if more else ""),
        "Rows": f"{summary['rows']:,}",
        "Columns": _names(columns["all"]),
        "Text": _names([name for name in (columns["text"], columns["pair"]) if name is not None]),
        "Label": _names(columns["labels"]) or "none",
        "Task": summary["task"],
        "Language": _languages(summary),
        "Cannot train": summary["cannot_train"],
    }
    yield from (f"{name + ':':<9} {value}" for name, value in facts.items() if value)


def _languages(summary: Summary) -> str:
    shares = [f"{share:.1%} {name}" for name, share in summary["languages"].items()]
    emoji = f"; {summary['emoji_share']:.1%} of the rows have emoji" if summary["emoji_share"] else ""
    return ", ".join(shares) + emoji


def _labels(summary: Summary) -> Iterator[str]:
    if scores := summary["scores"]:
        yield f"Numeric labels: from {scores['min']:g} to {scores['max']:g}, mean {scores['mean']:.4g}"
    if classes := summary["classes"]:
        labelled = summary["rows"] - summary["no_text"]["rows"] - summary["no_label"]["rows"]
        largest = max(classes.values())
        lines = [f"{_bar(rows, labelled, largest)} {_clipped(label)}" for label, rows in classes.items()]
        if len(lines) > _MOST_CLASSES:  # The rarest classes matter as much as the commonest.
            half = _MOST_CLASSES // 2
            lines[half:-half] = [f"{'…':>10} {len(lines) - 2 * half:,} more, which --json lists"]
        yield f"Classes: {len(classes):,}"
        yield from lines


def _gaps(summary: Summary) -> Iterator[str]:
    for name in ["text", "label"] if summary["columns"]["labels"] else ["text"]:
        tally = summary[f"no_{name}"]
        where = f" ({_places(tally['places'], tally['rows'])})" if tally["rows"] else ""
        yield f"Rows with no {name}: {tally['rows']:,}{where}"


def _repeats(title: str, groups: Summary, how: str) -> Iterator[str]:
    if not groups["texts"]:
        yield f"{title}: none"
        return
    texts = "1 text occurs" if groups["texts"] == 1 else f"{groups['texts']:,} texts occur"
    yield f"{title}: {texts} {how}, in {groups['rows']:,} rows"
    for example in groups["examples"]:
        yield f"  {example['rows']:,} × {' + '.join(map(repr, example['texts']))}"
        for entry in example["labels"]:
            label = "" if entry["label"] is None else f"{_clipped(entry['label'])}: "
            yield f"      {label}{_places(entry['places'], entry['rows'])}"
        if rest := example["rows"] - sum(entry["rows"] for entry in example["labels"]):
            yield f"      and {rest:,} more"


def _lengths(tokens: Summary) -> Iterator[str]:
    if not (lengths := tokens["lengths"]):
        return
    yield (
        f"Tokens in a row, by {tokens['model']}: median {lengths['median']:,}, "
        f"95% up to {lengths['p95']:,}, longest {lengths['max']:,}"
    )
    sizes = [entry["rows"] for entry in tokens["histogram"]]
    for entry in tokens["histogram"]:
        span = "–".join(f"{end:,}" for end in dict.fromkeys((entry["from"], entry["to"])))
        yield f"{_bar(entry['rows'], sum(sizes), max(sizes))} {span}"
    if tokens["windowed_rows"]:
        yield f"Rows read whole, in windows of {tokens['max_length']} tokens: {tokens['windowed_rows']:,}"
        return
    yield (
        f"Rows cut by --max-length {tokens['max_length']}: "
        f"{tokens['truncated_rows']:,} ({tokens['truncated_share']:.1%})"
    )


def _examples(examples: list[Summary]) -> Iterator[str]:
    if examples:
        yield "First rows, as that tokenizer cuts them:"
    for example in examples:
        label = "" if example["label"] is None else f": {_clipped(example['label'])}"
        tokens = example["tokens"]
        if len(tokens) > _TOKENS_SHOWN:
            tokens = [*tokens[: _TOKENS_SHOWN - 6], "…", *tokens[-5:]]
        yield f"  {example['place']}{label}"
        yield f"      {' '.join(tokens)}"


def _bar(rows: int, total: int, largest: int) -> str:
    bar = "█" * math.ceil(_BAR_WIDTH * rows / max(largest, 1))
    return f"{rows:>10,} {rows / total:6.1%} {bar:<{_BAR_WIDTH}}"


def _places(places: list[str], rows: int) -> str:
    """Return the places grouped by file, as in "a.csv, lines 2, 5; b.csv, line 3"."""
    numbers: dict[str, list[str]] = {}
    for where in places:
        file_and_unit, _, number = where.rpartition(" ")
        numbers.setdefault(file_and_unit, []).append(number)
    shown = "; ".join(f"{name}{'s' * (len(some) > 1)} {', '.join(some)}" for name, some in numbers.items())
    return shown + (f" and {rows - len(places):,} more" if rows > len(places) else "")


def _names(columns: list[str]) -> str:
    more = f" and {len(columns) - 20:,} more" if len(columns) > 20 else ""
    return ", ".join(repr(_clipped(name)) for name in columns[:20]) + more


def _clipped(label: str) -> str:
    return label if len(label) <= 60 else f"{label[:59]}…"


def _printable(line: str) -> str:
    """Replace unprintable characters with escapes, since a terminal would obey control characters."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)
