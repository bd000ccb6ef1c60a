"""Where distillation gets its scores."""
