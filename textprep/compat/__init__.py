"""The names of retired libraries, for scripts that were written against them."""

from textprep.errors import require_torch

require_torch("textprep.compat")
