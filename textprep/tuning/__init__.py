"""Hyper-parameter search: Optuna draws the candidates, and each trains in a process of its own."""
