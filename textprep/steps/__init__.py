"""Pure functions from a column to a column. Nothing here imports torch."""
