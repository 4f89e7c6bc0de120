"""The one source of textprep's version number. The build reads it from here."""

__version__ = "0.2.0"

# Stored files carry this entry, to tell a person which release wrote them. No reader depends on it.
WRITTEN_BY = {"written_by": f"textprep {__version__}"}
