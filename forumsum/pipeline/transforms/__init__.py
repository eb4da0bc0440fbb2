"""Per-epoch example transforms: gap sentences and speaker name augmentation."""
