"""One typed schema of settings, for flags, files and dicts alike. Nothing here imports torch."""
