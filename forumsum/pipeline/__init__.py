"""The input pipeline: token store, splits, sampling, packing and transforms."""
