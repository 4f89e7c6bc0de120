"""torchtext.data"""

from textprep.compat.torchtext._absent import explain_absent
from textprep.compat.torchtext.data import functional, metrics, utils
from textprep.compat.torchtext.data.functional import to_map_style_dataset
from textprep.compat.torchtext.data.metrics import bleu_score
from textprep.compat.torchtext.data.utils import get_tokenizer

__all__ = ["bleu_score", "functional", "get_tokenizer", "metrics", "to_map_style_dataset", "utils"]
__getattr__ = explain_absent(__name__)
