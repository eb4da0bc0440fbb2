"""The run directory, checkpoints, stored formats, model loading and export."""
