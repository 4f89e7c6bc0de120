"""torchtext 0.18's names, signatures and error types, on current torch.

These take Python lists, often one sentence at a time, so small jobs are done in Python: a trip through
Arrow would cost more than the work. For whole columns, use textprep's own steps.
"""

# ruff: noqa: E402 (an install without torch is explained before torch is imported)

from textprep.errors import require_torch

require_torch("textprep.compat.torchtext")

from textprep.compat.torchtext import data, datasets, functional, models, transforms, vocab
from textprep.compat.torchtext._absent import explain_absent, register_absent_modules

__all__ = [
    "data",
    "datasets",
    "disable_torchtext_deprecation_warning",
    "functional",
    "models",
    "transforms",
    "vocab",
]
__getattr__ = explain_absent(__name__)
register_absent_modules()


def disable_torchtext_deprecation_warning() -> None:
    """Do nothing, since there is no warning here to turn off. Scripts for 0.18 begin with this call."""
