"""Generating text: continuous batching over a paged cache, around a model that runs one step."""

from luminal_executors.generation.events import Delta, Ending, Finish, Score, Step
from luminal_executors.generation.requests import Request, Sampling

__all__ = ["Delta", "Ending", "Finish", "Request", "Sampling", "Score", "Step"]
