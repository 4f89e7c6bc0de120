"""Decides which rows a model may be judged on: the dev rows, and the folds of cross-validation."""
