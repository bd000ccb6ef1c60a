"""Twenty Questions, answered by a table of attributes or by a language model."""
