"""The end of a run: calibration, scores, baselines, advice, the model folder and the report."""
