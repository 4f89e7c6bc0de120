"""torchdata.datapipes.map: torch's own pipes."""

from torch.utils.data import MapDataPipe as MapDataPipe
from torch.utils.data.datapipes.map import *  # noqa: F403

from textprep.compat.torchdata._absent import explain_absent

__getattr__ = explain_absent(__name__)
