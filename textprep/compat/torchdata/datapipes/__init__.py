"""torchdata.datapipes"""

from torch.utils.data import DataChunk, functional_datapipe

from textprep.compat.torchdata._absent import explain_absent
from textprep.compat.torchdata.datapipes import iter, map

__all__ = ["DataChunk", "functional_datapipe", "iter", "map"]
__getattr__ = explain_absent(__name__)
