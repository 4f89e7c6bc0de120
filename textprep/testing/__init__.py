"""Help with unit tests for your own steps. It works offline, and imports no torch."""

from textprep.testing.checking import check_step
from textprep.testing.comparing import assert_frames_equal
from textprep.testing.tiny import tiny_tokenizer

__all__ = ["assert_frames_equal", "check_step", "tiny_tokenizer"]
