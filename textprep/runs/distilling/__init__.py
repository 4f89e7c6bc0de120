"""What `distill` adds to a run: the teacher, and the student's rows."""
