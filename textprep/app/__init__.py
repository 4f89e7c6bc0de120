"""The commands and their Python functions: the only place where the layers meet."""
