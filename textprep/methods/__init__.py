"""The ways to make a model from labelled rows. Each is one class, in a file of its own."""

import importlib

from textprep.methods.base import Method

_CLASSES = {"fine-tune": "fine_tune.FineTune", "few-shot": "few_shot.FewShot", "ngrams": "ngrams.NgramMethod"}


def method_class(name: str) -> type[Method]:
    """A method is imported only when it is wanted, since some need torch and some do not."""
    module, _, class_name = _CLASSES[name].partition(".")
    return getattr(importlib.import_module(f"textprep.methods.{module}"), class_name)
