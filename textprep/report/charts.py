"""Line and scatter charts as inline SVG. Their colours come from the page's styles."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from markupsafe import Markup

from textprep.report.axes import Axis, category_axis, linear_axis, log_axis
from textprep.report.page import number, render
from textprep.tasks.mistakes import Bin

MOST_LINE_POINTS = 300
MOST_DOTS = 2000

Scale = Literal["linear", "log", "categorical"]
_AXES = {"linear": linear_axis, "log": log_axis, "categorical": category_axis}


class Series(NamedTuple):
    """A named set of points for a chart. Points whose x or y is missing or not finite are left out."""

    name: str
    x: Sequence[Any]
    y: Sequence[float | None]
    notes: Sequence[str] | None = None  # Shown when the pointer rests on a point.


class _Point(NamedTuple):
    x: Any
    y: float
    note: str


class _Box(NamedTuple):
    """The plotting area, in the units of the SVG's view box."""

    left: int = 56
    right: int = 424
    top: int = 18
    bottom: int = 228

    def x(self, position: float) -> float:
        return round(self.left + position * (self.right - self.left), 1)

    def y(self, position: float) -> float:
        return round(self.bottom - position * (self.bottom - self.top), 1)


def lines(
    series: Sequence[Series], *, title: str, x_label: str, marks: Sequence[tuple[float, str]] = ()
) -> Markup:
    """Draw the series as a line chart.

    A long series is drawn as the means of neighbouring points. A mark is an upright rule at an x.
    """
    points = [_averaged(_points(one, "linear")) for one in series]
    x_axis = linear_axis([point.x for some in points for point in some] + [x for x, _ in marks])
    y_axis = linear_axis([point.y for some in points for point in some])
    rules = [(x_axis.position(x), name) for x, name in marks]
    return _chart(
        series, points, x_axis, y_axis, _Box(), title=title, x_label=x_label, joined=True, marks=rules
    )


def scatter(
    series: Sequence[Series], *, title: str, x_label: str, x_scale: Scale = "linear", diagonal: bool = False
) -> Markup:
    """Draw the series as a scatter chart.

    A long series is drawn as an even sample. `diagonal` gives both axes one range, and draws y = x.
    """
    points = [_points(one, x_scale) for one in series]
    points = [some[:: math.ceil(len(some) / MOST_DOTS) or 1] for some in points]
    xs, ys = [point.x for some in points for point in some], [point.y for some in points for point in some]
    x_axis, y_axis = (linear_axis(xs + ys),) * 2 if diagonal else (_AXES[x_scale](xs), linear_axis(ys))
    box = _Box(bottom=380) if diagonal else _Box()
    return _chart(series, points, x_axis, y_axis, box, title=title, x_label=x_label, diagonal=diagonal)


def reliability_diagram(bins: Sequence[Bin]) -> Markup:
    points = [
        _Point(x, y, f"{y:.0%} of {size:,} right, at a mean probability of {x:.2f}") for x, y, _, size in bins
    ]
    box, axis = _Box(), linear_axis([0, 0.5, 1])
    bars = [(box.x(one.probability), *map(box.y, one.interval)) for one in bins]
    titles = {"title": "Share of predictions that were right", "x_label": "Predicted probability"}
    return _chart([Series("", [], [])], [points], axis, axis, box=box, bars=bars, diagonal=True, **titles)


def _chart(
    series: Sequence[Series],
    points: list[list[_Point]],
    x_axis: Axis,
    y_axis: Axis,
    box: _Box,
    **options: Any,
) -> Markup:
    drawn = [
        {
            "name": one.name,
            "colour": colour,
            "points": [(box.x(x_axis.position(x)), box.y(y_axis.position(y)), note) for x, y, note in some],
        }
        for colour, (one, some) in enumerate(zip(series, points, strict=True))
        if some
    ]
    options = {"joined": False, "diagonal": False, "marks": [], "bars": [], **options}
    return render("chart.html", box=box, series=drawn, x_ticks=x_axis.ticks, y_ticks=y_axis.ticks, **options)


def _points(series: Series, x_scale: Scale) -> list[_Point]:
    notes = series.notes or [""] * len(series.x)
    return [
        _Point(x, y, note)
        for x, y, note in zip(series.x, series.y, notes, strict=True)
        if y is not None and math.isfinite(y) and _fits(x, x_scale)
    ]


def _fits(x: Any, scale: Scale) -> bool:
    return scale == "categorical" or (x is not None and math.isfinite(x) and (scale == "linear" or x > 0))


def _averaged(points: list[_Point]) -> list[_Point]:
    if len(points) <= MOST_LINE_POINTS:
        return [_Point(x, y, note or f"{number(y)} at {number(x)}") for x, y, note in points]
    pairs = np.array([point[:2] for point in points], np.float64)
    means = (part.mean(axis=0).tolist() for part in np.array_split(pairs, MOST_LINE_POINTS))
    return [_Point(x, y, "") for x, y in means]
