"""The encoder-decoder Transformer, its model families, fused attention kernels and Hugging Face conversion."""
