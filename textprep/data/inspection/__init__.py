"""What `inspect` finds in a file."""
