"""An axis puts values between 0 and 1, and picks round ticks."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

_MOST_INTERVALS = 7
_LOG_MARGIN = 0.16  # In powers of ten: enough for a tick to fall beside a lone value.


class Axis(NamedTuple):
    position: Callable[[Any], float]
    ticks: list[tuple[float, str]]  # A position and its label.


def linear_axis(values: Sequence[float]) -> Axis:
    low, high = min(values, default=0.0), max(values, default=1.0)
    if math.isclose(low, high, rel_tol=1e-9, abs_tol=1e-300):
        margin = abs(low) / 10 or 1.0
        low, high = low - margin, high + margin
    step = _round_step((high - low) / _MOST_INTERVALS)
    if all(float(value).is_integer() for value in values):
        step = max(step, 1)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)

    def position(value: float) -> float:
        return (value / step - first) / (last - first)

    ticks = [count * step for count in range(first, last + 1)]
    return Axis(position, list(zip(map(position, ticks), _tick_labels(ticks, step), strict=True)))


def log_axis(values: Sequence[float]) -> Axis:
    """Return a logarithmic axis that spans the values, which must be above zero."""
    low = math.log10(min(values, default=1)) - _LOG_MARGIN
    high = math.log10(max(values, default=10)) + _LOG_MARGIN

    def position(value: float) -> float:
        return (math.log10(value) - low) / (high - low)

    multiples = range(1, 10) if high - low < 0.8 else (1, 2, 5) if high - low < 2.4 else (1,)
    powers = range(math.floor(low), math.ceil(high), math.ceil((high - low) / 7))
    ticks = [multiple * 10.0**power for power in powers for multiple in multiples]
    return Axis(position, [(position(tick), _short(tick)) for tick in ticks if 0 <= position(tick) <= 1])


def category_axis(values: Sequence[Any]) -> Axis:
    """Return an axis with a place for each distinct value, in order of first appearance."""
    names = list(dict.fromkeys(map(str, values)))
    positions = {name: (index + 0.5) / len(names) for index, name in enumerate(names)}
    return Axis(lambda value: positions[str(value)], [(positions[name], name) for name in names])


def _round_step(rough: float) -> float:
    power = 10.0 ** math.floor(math.log10(rough))
    return next(multiple * power for multiple in (1, 2, 5, 10) if multiple * power >= rough * (1 - 1e-9))


def _tick_labels(ticks: list[float], step: float) -> list[str]:
    largest, decimals = max(map(abs, ticks)), max(0, -math.floor(math.log10(step) + 1e-9))
    if largest < 1e-3 or largest >= 1e12:
        return [_scientific(tick) for tick in ticks]
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if largest >= max(unit, 1e4) and step >= unit / 10:
            return [f"{tick / unit:g}{suffix}" if tick else "0" for tick in ticks]
    return [f"{tick:,.{decimals}f}" for tick in ticks]


def _short(value: float) -> str:
    return f"{value:g}" if 1e-3 <= value < 1e5 else _scientific(value)


def _scientific(value: float) -> str:
    text = np.format_float_scientific(value, precision=6, trim="-", exp_digits=1)
    return text.replace(".e", "e") if value else "0"
