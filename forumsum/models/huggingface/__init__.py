"""Import and export of Hugging Face configs and weights. `tokenization.huggingface` adds the tokenizer."""
