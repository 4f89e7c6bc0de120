"""The stages of torchdata 0.9 that text scripts used, on the DataPipes that torch itself ships."""

from textprep.compat.torchdata import datapipes
from textprep.compat.torchdata._absent import explain_absent

__all__ = ["datapipes"]
__getattr__ = explain_absent(__name__)
