"""What the compiler chose and why: recorded with each artifact, and shown by `luminal explain`."""
