"""Inference requests that are answered later, by whichever gateway has room."""
