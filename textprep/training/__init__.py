"""The training loop and its parts. They get a model, batches and a loss, and know nothing of data files."""
