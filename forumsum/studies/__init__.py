"""Studies: grids of fine-tuning runs and evaluations, cached by their configuration, and their reports."""
