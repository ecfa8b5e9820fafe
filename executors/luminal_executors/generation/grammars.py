"""Keeping a reply within a grammar, by llguidance's masks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from luminal_executors.generation.errors import GenerationError, GrammarError
from luminal_executors.signature import Array

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer


class Constraint:
    """How far one reply has come in its grammar."""

    def __init__(self, matcher: "LLMatcher") -> None:
        self._matcher = matcher

    def copy(self) -> "Constraint":
        return Constraint(self._matcher.deep_copy())

    def masked(self, logits: Array) -> Array:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        # An infinite ceiling of either sign needs no branch for each token, as `where` would.
        ceiling = np.unpackbits(bits, count=len(logits), bitorder="little").astype(np.float32)
        ceiling -= 0.5
        ceiling *= np.inf
        masked: Array = np.minimum(logits, ceiling, out=ceiling)
        return masked

    def accept(self, token: int) -> bool:
        """Whether the reply is now complete, and nothing more could follow."""
        self._matcher.consume_token(token)
        self._check()
        return self._matcher.is_stopped()

    def _check(self) -> None:
        if self._matcher.is_error():
            raise GenerationError(
                f"The reply cannot be kept within its format: {_reason(self._matcher)}. "
                "Use a simpler schema."
            )


class Grammars:
    """Compiles grammars for one tokenizer, which is slow to index and so waits for the first."""

    def __init__(self, tokenizer: bytes, size: int) -> None:
        self._tokenizer, self._size = tokenizer, size
        self._indexed: dict[frozenset[int], LLTokenizer] = {}

    def compile(self, grammar: str, end_ids: Sequence[int]) -> Constraint:
        from llguidance import LLMatcher, LLParserLimits, LLTokenizer

        if (ends := frozenset(end_ids)) not in self._indexed:
            try:
                indexed = LLTokenizer(self._tokenizer.decode(), self._size, list(end_ids) or None)
            except ValueError as error:
                raise GrammarError(
                    f"This model's tokenizer cannot enforce a format ({error}); ask for plain text."
                ) from None
            self._indexed = {ends: indexed}
        limits = LLParserLimits(verbose_errors=False)
        matcher = LLMatcher(self._indexed[ends], grammar, log_level=0, limits=limits)
        if not matcher.is_error():
            matcher.compute_bitmask()  # A grammar that nothing fits still compiles.
        if matcher.is_error():
            raise GrammarError(
                f"The reply's format cannot be enforced: {_reason(matcher)}. Correct the schema."
            )
        return Constraint(matcher)


def _reason(matcher: "LLMatcher") -> str:
    reason = matcher.get_error().partition("\n")[0][:300].rstrip(".")
    return reason.replace(
        "NoExtensionBias", "no token fits it, as when a $ref leads only to itself"
    )
