"""A training run: its folder, identity and defaults, around the loop."""
