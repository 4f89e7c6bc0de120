"""The training loop and its parts. They get a model and batches, and know nothing of files."""
