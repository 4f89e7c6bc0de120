"""torchtext 0.18's names, signatures and error types, on current torch.

These take Python lists, often one sentence at a time, so small jobs are done in Python: a trip through
Arrow would cost more than the work. For whole columns, use textprep's own steps.
"""

from textprep.compat.torchtext import data, datasets, functional, models, transforms, utils, vocab
from textprep.compat.torchtext._absent import explain_absent

__all__ = [
    "data",
    "datasets",
    "disable_torchtext_deprecation_warning",
    "functional",
    "models",
    "transforms",
    "utils",
    "vocab",
]
__getattr__ = explain_absent(__name__)


def disable_torchtext_deprecation_warning() -> None:
    """Do nothing, since there is no warning here to turn off. Scripts for 0.18 begin with this call."""
