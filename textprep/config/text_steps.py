"""Text steps as data, so that settings files, prepared files and model folders can hold them.

A step is `{"step": NAME, **arguments}` if it is one of ours, and `{"function": NAME}` if it is the user's.
"""

import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

# The sets of arguments that each of our steps can be saved with.
_ARGUMENTS: dict[str, list[dict[str, type]]] = {
    "lower": [{}],
    "normalize": [{"form": str}],
    "replace": [{"old": str, "new": str}, {"pattern": str, "flags": int, "new": str}],
}
_FORMS = (
    "a step is a function of a column, or lower, {step: normalize, form: NFKC}, "
    "{step: replace, old: TEXT, new: TEXT} or {step: replace, pattern: REGEX, new: TEXT}"
)


class UserStep(dict[str, Any]):
    """A text step that is a user's own function.

    It is stored and compared as the name alone, and carries the function for as long as it can.
    """

    function: Callable[[Any], Any] | None = None


def as_text_steps(steps: Any) -> list[dict[str, Any]]:
    """Return the steps as a list of checked mappings.

    They come as a list of functions, names or mappings, or from a flag as JSON or names joined by commas.
    """
    if isinstance(steps, str):
        steps = json.loads(steps) if steps.lstrip().startswith("[") else steps.replace(",", " ").split()
    if not isinstance(steps, list | tuple):
        raise ValueError("give a list of steps, such as [textprep.lower]")
    return [step if isinstance(step, UserStep) else _checked(_as_data(step)) for step in steps]


def describe_steps(steps: Any) -> str:
    return ", ".join(str(step.get("step") or step.get("function")) for step in steps) or "none"


def _as_data(step: Any) -> Any:
    if isinstance(step, str):
        return {"step": step}
    if not callable(step):
        return step
    function, arguments = (step.func, step.keywords) if isinstance(step, partial) else (step, {})
    name = getattr(function, "__name__", type(function).__name__)
    if getattr(function, "__module__", None) != "textprep.steps.cleaning":
        # Without its module, which is __main__ in the training script and something else when it is served.
        recorded = UserStep(function=name)
        recorded.function = step
        return recorded
    if isinstance(step, partial) and step.args:
        raise ValueError(f"give the arguments of {name} by keyword, since the column comes first")
    if isinstance(old := arguments.get("old"), re.Pattern):
        arguments = {"pattern": old.pattern, "flags": old.flags} | arguments
        del arguments["old"]
    return {"step": name, **arguments}


def _checked(step: Any) -> dict[str, Any]:
    if isinstance(step, Mapping) and list(step) == ["function"] and isinstance(step["function"], str):
        return step if isinstance(step, UserStep) else dict(step)
    if not isinstance(step, Mapping) or not isinstance(name := step.get("step"), str):
        raise ValueError(_FORMS)
    defaults = {"form": "NFC"} if name == "normalize" else {"flags": 0} if "pattern" in step else {}
    arguments = {key: value for key, value in {**defaults, **step}.items() if key != "step"}
    if {key: type(value) for key, value in arguments.items()} not in _ARGUMENTS.get(name, []):
        raise ValueError(_FORMS)
    if "pattern" in arguments:
        try:
            arguments["flags"] = re.compile(arguments["pattern"], arguments["flags"]).flags
        except (re.error, OverflowError) as error:
            raise ValueError(f"the pattern {arguments['pattern']!r:.60} is not valid ({error})") from None
    return {"step": name, **arguments}
