"""Run the text steps that come before tokenizing."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from textprep.config.text_steps import describe_steps
from textprep.errors import TextprepError
from textprep.steps import cleaning
from textprep.steps.columns import as_strings

TextSteps = Sequence[Mapping[str, Any]]


def apply_steps(steps: TextSteps, texts: pa.Array) -> pa.Array:
    """Run the steps on the texts, in order.

    A user's function is never given a null: such rows are empty texts to it, and stay null.
    """
    if not steps or not len(texts):
        return texts
    result = texts.fill_null("") if texts.null_count else texts
    for step, function in zip(steps, step_functions(steps), strict=True):
        name = f"The text step {describe_steps([step])}"
        result = as_strings(function(result), f"{name} must give texts, since the tokenizer")
        if len(result) != len(texts) or result.null_count:
            raise TextprepError(
                f"{name} gave {len(result) - result.null_count:,} texts for {len(texts):,} rows. Make the "
                'step return one text for each row, with "" where nothing is left.'
            )
    return pc.if_else(texts.is_valid(), result, None) if texts.null_count else result


def step_functions(steps: TextSteps) -> list[Callable[[Any], Any]]:
    """Return the function that carries out each step.

    A step of the user's that is known only by its name is refused. Nothing is ever imported by name.
    """
    functions: list[Callable[[Any], Any]] = []
    for step in steps:
        if "step" in step:
            arguments = {key: value for key, value in step.items() if key != "step"}
            if "pattern" in arguments:
                arguments["old"] = re.compile(arguments.pop("pattern"), arguments.pop("flags"))
            functions.append(partial(getattr(cleaning, step["step"]), **arguments))
        elif function := getattr(step, "function", None):
            functions.append(function)
        else:
            raise TextprepError(
                f"The text steps ({describe_steps(steps)}) include your own function {step['function']}, "
                "but only the function's name is stored. In Python, pass the same list again as "
                "text_steps=[...]."
            )
    return functions
