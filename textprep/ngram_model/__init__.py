"""A linear model on tokens and pairs of tokens, for `--method ngrams` and as the baseline of every run."""
