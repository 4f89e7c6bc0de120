"""Trained models at work. Only the back end that a model needs is imported."""
