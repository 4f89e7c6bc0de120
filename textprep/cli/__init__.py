"""The command line: flags in, printing out."""
