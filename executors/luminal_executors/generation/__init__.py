"""Generating text: continuous batching over a paged cache, around a model that runs one step."""

from luminal_executors.generation.engine import Engine
from luminal_executors.generation.errors import ContextError, GenerationError, GrammarError
from luminal_executors.generation.events import Delta, Ending, Finish, Score, Step
from luminal_executors.generation.limits import Limits
from luminal_executors.generation.requests import Request, Sampling
from luminal_executors.generation.speech import Speech, Timestamps
from luminal_executors.generation.vocabulary import Vocabulary

__all__ = [
    "ContextError",
    "Delta",
    "Ending",
    "Engine",
    "Finish",
    "GenerationError",
    "GrammarError",
    "Limits",
    "Request",
    "Sampling",
    "Score",
    "Speech",
    "Step",
    "Timestamps",
    "Vocabulary",
]
