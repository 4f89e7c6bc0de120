"""Classifiers: our RoBERTa, which computes on no padding, and transformers' other encoders."""
