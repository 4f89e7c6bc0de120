"""The results of `evaluate`, `calibrate` and `compare` as text."""

from collections.abc import Iterator, Sequence
from typing import Any

_MOST_SHOWN, _LONGEST_TEXT = 10, 100


def scores_table(scores: dict[str, Any]) -> str:
    rows = [["rows", f"{scores['rows']:,}", "95% interval"]]
    for name, value in scores.items():
        if isinstance(value, float):
            rows.append([name, f"{value:.4f}", _interval(scores["intervals"].get(name, []))])
    lines = [*_table(rows), *_seen_rows(scores, "the model has")]
    if found := scores.get("max_error"):
        answered = (
            f"With at most {100 * found['limit']:g}% wrong, {found['answered']:.1%} of the rows are answered."
        )
        lines.append(f"\n{answered}")
        if found["answered_rows"]:
            low, high = found["error_interval"]
            lines.append(f"Of those, {found['error']:.2%} are wrong (95% interval: {low:.2%} to {high:.2%}).")
        lines += _unknown_labels(found["unknown_labels"], "wrong here, and are left out of the other scores")
    if "per_class" in scores:
        lines.append("\nprecision  recall      f1     rows  label")
        for label, row in scores["per_class"].items():
            lines.append("{precision:9.4f}{recall:8.4f}{f1:8.4f}{rows:9,}  ".format(**row) + _shown(label))
    return "\n".join(lines)


def calibration_text(result: dict[str, Any]) -> str:
    opening = f"Calibrated on {result['rows']:,} rows, with a temperature of {result['temperature']:.2f}."
    if result["independent_rows"] < result["rows"]:
        opening += f"\nBecause of duplicates or groups, they count as {result['independent_rows']:,} rows."
    promises = result["max_errors"]
    rows = [
        [f"{one['max_error']:g}", f"{one['max_error']:.0%}", f"{one['answered']:.1%}"] for one in promises
    ]
    table = _table([["--max-error", "wrong, at most", "rows answered"], *rows])
    advice = [f"\n{one['advice']}" for one in promises if one["advice"]]
    unknown = _unknown_labels(result["unknown_labels"], "wrong")
    return "\n".join([opening, *unknown, "", *table, *_worse_classes(promises), *advice])


def comparison_text(result: dict[str, Any]) -> str:
    metric, models = result["metric"], result["models"]
    rows = [[metric, "95% interval", "rows/s", f"model, on {result['rows']:,} rows"]]
    for one in models:
        score, ends = one["scores"][metric], one["scores"]["intervals"][metric]
        rows.append([f"{score:.4f}", _interval(ends), f"{one['rows_per_second']:,.1f}", _shown(one["model"])])
    details = [line for one in models[1:] for line in _against_first(one)]
    return "\n".join([*_table(rows), *_seen_rows(result, "a model has"), *details, *_other_labels(result)])


def _seen_rows(scores: dict[str, Any], who: str) -> Iterator[str]:
    if scores["seen_rows"]:
        verb = "include" if scores["include_seen"] else "leave out"
        yield f"\nThe scores {verb} {_rows(scores['seen_rows'])} that {who} learnt from."


def _unknown_labels(counts: dict[str, int], outcome: str) -> Iterator[str]:
    if counts:
        shown = [f"{_shown(label)} ({_rows(rows)})" for label, rows in counts.items()]
        more = ", and others" if len(shown) > _MOST_SHOWN else ""
        yield f"The model lacks these labels: {', '.join(shown[:_MOST_SHOWN])}{more}."
        yield f"Their rows count as {outcome}."


def _worse_classes(promises: list[dict[str, Any]]) -> Iterator[str]:
    rows = [
        [f"{one['max_error']:g}", f"{its['error']:.1%}", f"{its['answered_rows']:,}", _shown(its["label"])]
        for one in promises
        for its in one["worse_classes"][:_MOST_SHOWN]
    ]
    if rows:
        yield "\nThe promise holds for all the rows together. The rows of these classes fare clearly worse:"
        yield from _table([["--max-error", "wrong", "rows answered", "class"], *rows])


def _other_labels(result: dict[str, Any]) -> Iterator[str]:
    if not result["other_labels"]:
        return
    yield "\nSome models lack the following labels, so the rows with these labels were left out above."
    header = [*(f"F1 of {_shown(one['model'])}" for one in result["models"]), "rows", "label"]
    rows = [
        [*("-" if f1 is None else f"{f1:.2f}" for f1 in one["f1"]), f"{one['rows']:,}", _shown(one["label"])]
        for one in result["other_labels"]
    ]
    yield from _table([header, *rows])


def _against_first(model: dict[str, Any]) -> Iterator[str]:
    yield f"\n{_shown(model['verdict'])}\n"
    rows = [
        [name, f"{one['value']:+z.4f}", _interval(one["interval"], "+"), "may be noise" * one["is_noise"]]
        for name, one in model["differences"].items()
    ]
    yield from _table([["", "difference", "95% interval", ""], *rows])
    if labels := model["differing_labels"]:
        yield f"\nLabels whose F1 differs from the first model's: {len(labels):,}."
        rows = [
            [f"{one['first_f1']:.2f}", f"{one['f1']:.2f}", f"{one['rows']:,}", _shown(one["label"])]
            for one in labels[:_MOST_SHOWN]
        ]
        yield from _table([["first F1", "this F1", "rows", "label"], *rows])
    if (differing := model["differing_rows"])["count"]:
        counts = "{count:,} ({better:,} better, {worse:,} worse)".format(**differing)
        yield f"\nRows answered differently from the first model: {counts}."
        for one in differing["examples"][:_MOST_SHOWN]:
            yield _shown(f"{one['place']}: {' | '.join(text[:_LONGEST_TEXT] for text in one['texts'])}")
            yield "    true: {}; first model: {}; this model: {}".format(
                *(_answer(one[key]) for key in ("truth", "first", "prediction"))
            )


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def _answer(names: Sequence[str | float]) -> str:
    return ", ".join(_shown(one) if isinstance(one, str) else f"{one:.4g}" for one in names) or "no label"


def _interval(ends: Sequence[float], sign: str = "") -> str:
    return " to ".join(f"{end:{sign}z.4f}" for end in ends)


def _table(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _shown(text: str) -> str:
    return text if text.isprintable() else repr(text)
