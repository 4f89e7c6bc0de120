"""Files to record batches and back. Nothing here imports torch."""
