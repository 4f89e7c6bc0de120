"""Check, measure and train on a GPU, with no network, in under eight minutes: python -m benchmarks.gpu."""
