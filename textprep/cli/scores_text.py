"""The results of `evaluate`, `calibrate` and `compare` as text."""

from collections.abc import Iterator, Sequence
from typing import Any

_MOST_SHOWN, _LONGEST_TEXT = 10, 100
_AGREEMENT = (
    "The calibration rows' labels were another model's answers, so the promise is to agree with that model.\n"
    "Agreement is not accuracy: an answer that agrees is wrong wherever that model is wrong."
)
_MAY_BE_AGREEMENT = (
    "If another classifier gave these labels, the promise is of agreement with it, not accuracy."
)


def scores_table(scores: dict[str, Any]) -> str:
    rows = [["rows", f"{scores['rows']:,}", "95% interval"]]
    for name, value in scores.items():
        if isinstance(value, float):
            rows.append([name, f"{value:.4f}", _interval(scores["intervals"].get(name, []))])
    lines = [*_table(rows), *_seen_rows(scores, "the model has")]
    lines += [*_answered(scores), *_recalls(scores), *_with_fallback(scores), *_by_value(scores)]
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
    limited = "disagreeing" if result["is_agreement"] else "wrong"
    table = list(_table([["--max-error", f"{limited}, at most", "rows answered"], *rows]))
    table += ["", _AGREEMENT if result["is_agreement"] else _MAY_BE_AGREEMENT]
    recalls = [
        f"\nAt least {100 * one['limit']:g}% of the rows of {_shown(label)} will be predicted as that, or "
        f"marked as unsure.\nFor that, {one['unsure']:.1%} of all rows are marked, even without --max-error."
        for label, one in result["min_recall"].items()
    ]
    advice = [f"\n{one['advice']}" for one in promises if one["advice"]]
    unknown = _unknown_labels(result["unknown_labels"], "wrong")
    return "\n".join([opening, *unknown, "", *table, *recalls, *_worse_classes(promises), *advice])


def comparison_text(result: dict[str, Any]) -> str:
    metric, models = result["metric"], result["models"]
    rows = [[metric, "95% interval", "rows/s", f"model, on {result['rows']:,} rows"]]
    for one in models:
        score, ends = one["scores"][metric], one["scores"]["intervals"][metric]
        rows.append([f"{score:.4f}", _interval(ends), f"{one['rows_per_second']:,.1f}", _shown(one["model"])])
    details = [line for one in models[1:] for line in _against_first(one)]
    return "\n".join([*_table(rows), *_seen_rows(result, "a model has"), *details, *_other_labels(result)])


def _answered(scores: dict[str, Any]) -> Iterator[str]:
    if not (found := scores.get("max_error")):
        return
    limit = f"{100 * found['limit']:g}% {'disagreeing' if found['is_agreement'] else 'wrong'}"
    yield f"\nWith at most {limit}, {found['answered']:.1%} of the rows are answered."
    if found["answered_rows"]:
        low, high = found["error_interval"]
        yield f"Of those, {found['error']:.2%} are wrong (95% interval: {low:.2%} to {high:.2%})."
    yield from _unknown_labels(found["unknown_labels"], "wrong here, and are left out of the other scores")
    if found["is_agreement"]:
        yield _AGREEMENT


def _recalls(scores: dict[str, Any]) -> Iterator[str]:
    rows = [
        [
            f"{one['limit']:g}",
            f"{one['recall']:.4f}",
            _interval(one["interval"]),
            f"{one['rows']:,}",
            _shown(label),
        ]
        for label, one in scores.get("min_recall", {}).items()
        if one["rows"]
    ]
    if rows:
        yield "\nThe share of a label's rows that are predicted as it, or marked as unsure:"
        yield from _table([["promised", "found", "95% interval", "rows", "label"], *rows])


def _with_fallback(scores: dict[str, Any]) -> Iterator[str]:
    if not (found := scores.get("fallback")):
        return
    names = {
        "local_share": "answered by the model",
        "accuracy": "accuracy of both together",
        "fallback_accuracy": "accuracy of the fallback alone",
    }
    rows = [
        [name, f"{found[key]:.4f}", _interval(found["intervals"][key]), ""] for key, name in names.items()
    ]
    yield ""
    header = ["rows with the fallback", f"{found['rows']:,}", "95% interval", ""]
    yield from _table([header, *rows, _difference("difference", found["difference"])])
    if found["unlogged_rows"]:
        yield f"These figures leave out {_rows(found['unlogged_rows'])} with no logged answer."


def _by_value(scores: dict[str, Any]) -> Iterator[str]:
    if "by" not in scores:
        return
    metric = next(iter(scores["intervals"]))
    header = [metric, "95% interval", "rows"]
    if "max_error" in scores:
        header += ["answered", "wrong", "95% interval"]
    if "fallback" in scores:
        header += ["together", "fallback"]
    rows = []
    for value, own in scores["by"].items():
        row = [
            _figure(own.get(metric), ".4f"),
            _interval(own["intervals"].get(metric, [])),
            f"{own['rows']:,}",
        ]
        if found := own.get("max_error"):
            ends = " to ".join(f"{end:.1%}" for end in found["error_interval"] or [])
            row += [f"{found['answered']:.1%}", _figure(found["error"], ".1%"), ends]
        if "fallback" in scores:
            row += [
                _figure(own.get("fallback", {}).get(key), ".4f") for key in ("accuracy", "fallback_accuracy")
            ]
        rows.append([*row, _shown(value) or "(empty)"])
    yield ""
    yield from _table([[*header, "group, weakest first"], *rows])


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
    rows = [_difference(name, one) for name, one in model["differences"].items()]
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


def _difference(name: str, found: dict[str, Any]) -> list[str]:
    noise = "may be noise" if found["is_noise"] else ""
    return [name, f"{found['value']:+z.4f}", _interval(found["interval"], "+"), noise]


def _figure(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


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
