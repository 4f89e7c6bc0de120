"""Lengths in, batch plans out. Integers only: no text and no torch."""
