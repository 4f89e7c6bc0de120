"""torchtext.data"""

from textprep.compat.torchtext.data import functional, utils
from textprep.compat.torchtext.data.functional import to_map_style_dataset
from textprep.compat.torchtext.data.utils import get_tokenizer

__all__ = ["functional", "get_tokenizer", "to_map_style_dataset", "utils"]
