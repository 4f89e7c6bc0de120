"""`inspect`: a file as training would see it."""

from typing import Any

from textprep.config.loading import load_settings
from textprep.config.settings import PrepareSettings
from textprep.data.prepared import PreparedFiles
from textprep.inspection.summary import summarise
from textprep.notices import notices, only_warnings


@notices()
def inspect(path: Any, **settings: Any) -> dict[str, Any]:
    """What was detected, the labels, faulty and repeated rows, and token lengths, as plain JSON values."""
    only_warnings(True)  # The summary says all that the notices would.
    options = PreparedFiles.among(path).fill_in(load_settings(PrepareSettings, **settings))
    return summarise(path, options)
