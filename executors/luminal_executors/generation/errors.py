"""How one request can fail while the others go on."""

from luminal_executors.errors import BadInputError, ExecutorError


class ContextError(BadInputError):
    """A prompt and its reply would not fit in the context."""


class GrammarError(BadInputError):
    """A grammar cannot be enforced, not even for the first token."""


class GenerationError(ExecutorError):
    """A reply cannot be continued."""
