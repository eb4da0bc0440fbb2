"""Generation from token ids: decoding strategies, the paged KV cache, continuous batching, and log-likelihoods."""
