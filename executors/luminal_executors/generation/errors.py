"""How one request can fail while the others go on."""

from luminal_executors.errors import BadInputError, ExecutorError


class ContextError(BadInputError):
    """A prompt and its reply would not fit in the context."""


class GenerationError(ExecutorError):
    """A reply cannot be continued."""
