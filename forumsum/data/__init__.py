"""Datasets by name, path or value: the task registry, TFDS builders, in-memory data and the bridge to SeqIO."""
