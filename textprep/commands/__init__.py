"""One file for each command. Each is also a function of the same name in `textprep`."""
