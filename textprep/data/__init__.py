"""From a user's files or tables to rows of ids and targets. Nothing from here down imports torch."""
