"""The language model, run over a tree of tokens."""
