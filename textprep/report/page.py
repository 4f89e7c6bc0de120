"""Fill the templates, and format numbers for them."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from numbers import Integral
from typing import Any

import jinja2
from markupsafe import Markup

from textprep.version import __version__

# A browser drops or obeys these: controls other than tab and line ends, bidi overrides and lone surrogates.
_HIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def render(template: str, /, **values: Any) -> Markup:
    page = _templates().get_template(template).render(values)
    return Markup(_HIDDEN.sub(lambda found: ascii(found[0])[1:-1], page))


def number(value: float | None) -> str:
    """Format a count with separators, or a score with four decimals where those say something."""
    if value is None:
        return "–"
    if isinstance(value, Integral):
        return f"{value:,}"
    if value == 0 or 0.01 <= abs(value) < 100:
        return f"{value:.4f}"
    return f"{value:,.1f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def score(value: float, rows: float) -> str:
    """Format a score with no more digits than so many rows bear. Only a perfect score shows as 1."""
    digits = 2 if rows < 200 else 3 if rows < 20_000 else 4
    if 1e-12 < abs(value) < 0.1**digits or abs(value) >= 1e12:  # An error may be in any unit.
        return f"{value:.2g}"
    if abs(value) > 1:
        return f"{value:,.{max(digits - math.floor(math.log10(abs(value))), 0)}f}"
    return f"{min(value, 1 - 0.1**digits) if value < 1 - 1e-12 else value:z.{digits}f}"


def interval(scores: Mapping[str, Any], metric: str) -> str:
    return " to ".join(score(end, scores["rows"]) for end in scores["intervals"].get(metric, []))


def percent(share: float) -> str:
    return f"{share:.1%}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if not minutes:
        words = f"{seconds:.1f} s"
    else:
        words = f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
    return words.replace(" ", "\N{NO-BREAK SPACE}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def clipped(text: str, most: int) -> str:
    """Cut in the middle, since long labels often differ only at their ends."""
    if len(text) <= most:
        return text
    return f"{text[: math.ceil((most - 1) / 2)]}…{text[len(text) - (most - 1) // 2 :]}"


def marked(text: str, spans: Sequence[tuple[int, int]], most: int) -> Markup:
    """Escape a text, clip it as `clipped` does, and mark those spans that are left whole."""
    shown = clipped(text, most)
    head = len(shown) if shown is text else math.ceil((most - 1) / 2)
    shift = len(text) - len(shown)
    parts = []
    position = 0
    for start, end in spans:
        if end > head:
            start, end = start - shift, end - shift
            if start <= head:
                continue
        parts += [shown[position:start], Markup("<mark>{}</mark>").format(shown[start:end])]
        position = end
    return Markup().join([*parts, shown[position:]])


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("textprep.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["version"] = __version__
    environment.filters |= {
        function.__name__: function
        for function in (number, score, interval, percent, duration, counted, clipped, marked)
    }
    return environment
