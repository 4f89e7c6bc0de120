"""Results that a notebook shows as short tables."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Literal, ParamSpec

import jinja2
import yaml

from textprep.report.page import render
from textprep.report.verdict import SCORE_NAMES, scored_splits

View = Literal["run", "evaluation", "comparison", "inspection"]
P = ParamSpec("P")


class Result(dict[str, Any]):
    """A command's result. It is a dict in every other way, and is pickled or dumped as a plain one."""

    view: View | None = None

    def _repr_html_(self) -> str | None:
        """Return the tables, or None to show the dict itself if the user has taken entries out."""
        values = {"view": self.view, "result": self, "splits": scored_splits(self), "names": SCORE_NAMES}
        try:
            return str(render("notebook.html", **values)) if self.view else None
        except jinja2.UndefinedError:
            return None

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


for _dumper in (yaml.representer.SafeRepresenter, yaml.representer.Representer):
    _dumper.add_representer(Result, lambda dumper, result: dumper.represent_dict(result))


def shown_as(view: View) -> Callable[[Callable[P, dict[str, Any]]], Callable[P, dict[str, Any]]]:
    """Make a command return a `Result`, which a notebook shows in this view."""

    def decorate(command: Callable[P, dict[str, Any]]) -> Callable[P, dict[str, Any]]:
        @wraps(command)
        def run(*arguments: P.args, **keywords: P.kwargs) -> dict[str, Any]:
            result = Result(command(*arguments, **keywords))
            result.view = view
            return result

        return run

    return decorate
