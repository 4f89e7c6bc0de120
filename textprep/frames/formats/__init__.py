"""One reader for each file format. `frames.reading` chooses among them."""
