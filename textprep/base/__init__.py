"""What both halves of textprep stand on: files, downloads, messages, locks and threads."""
