"""Check, measure and train on a GPU, with no network, in nine minutes: python -m benchmarks.gpu."""
