"""Evaluates a model on a split: decoding and scoring, baselines, train/test overlap, and the result files."""
