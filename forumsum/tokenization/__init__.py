"""The tokenizer, SentencePiece training, and the preprocessor that turns a conversation into token ids."""
