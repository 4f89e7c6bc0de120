"""The ways to make a model from labelled rows. Each is one class, which `METHODS` names."""

from textprep.methods.base import Method
from textprep.methods.few_shot import FewShot
from textprep.methods.fine_tune import FineTune

METHODS: dict[str, type[Method]] = {"fine-tune": FineTune, "few-shot": FewShot}
