"""The learning rate as a pure function of the step, so that resuming needs no state."""

import math


def rate_factor(schedule: str, step: int, *, total: int, warmup: float) -> float:
    """Return the share of the peak rate for update `step`, from 1 to `total`. It is never 0."""
    rising = round(warmup * total)
    if step <= rising:
        return step / rising
    done = (step - 1 - rising) / (total - rising)
    match schedule:
        case "linear":
            return 1 - done
        case "cosine":
            return (1 + math.cos(math.pi * done)) / 2
        case "noam":
            return math.sqrt(max(rising, 1) / step)
        case _:
            return 1.0
