"""Networks that estimate returns."""
