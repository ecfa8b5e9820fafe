"""From an uploaded recording to its transcript."""
