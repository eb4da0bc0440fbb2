"""ROUGE, speaker metrics, users' metric functions, bootstrap confidence intervals and paired tests."""
