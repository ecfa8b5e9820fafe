"""One choice's reply: from the logits of each step to a token, its text, and when to end."""

from functools import cached_property

from luminal_executors.devices import Draw
from luminal_executors.generation.events import Delta
from luminal_executors.generation.grammars import Constraint
from luminal_executors.generation.limits import Limits
from luminal_executors.generation.logits import score
from luminal_executors.generation.requests import Request
from luminal_executors.generation.sampler import Sampler
from luminal_executors.generation.speech import Dictation
from luminal_executors.generation.transcript import Transcript
from luminal_executors.generation.vocabulary import Vocabulary
from luminal_executors.signature import Array


class Reply:
    def __init__(
        self,
        request: Request,
        choice: int,
        limits: Limits,
        vocabulary: Vocabulary,
        constraint: Constraint | Dictation | None,
    ) -> None:
        self.tokens_left = limits.reply_tokens(request)
        self._request = request
        self._choice = choice
        self._size = limits.vocabulary
        self._vocabulary = vocabulary
        self._constraint = constraint
        self._transcript = Transcript(request.stop)

    @cached_property
    def _sampler(self) -> Sampler:
        """It can be as large as a row of logits, so a reply that is still waiting has none."""
        return Sampler(self._request.sampling, self._request.prompt, self._choice, self._size)

    def draw(self) -> Draw | None:
        """How a device may choose the next token, unless the logits are needed here."""
        plain = self._constraint is None and self._request.logprobs is None
        return self._sampler.draw() if plain else None

    def extend(self, row: Array | int, delta: Delta) -> int:
        """Choose the next token, or take the device's, and put into `delta` all that follows."""
        request, vocabulary, constraint = self._request, self._vocabulary, self._constraint
        if isinstance(row, int):
            token = row
        else:
            token = self._sampler.sample(constraint.masked(row) if constraint else row)
            if request.logprobs is not None:
                listed = request.listed_ids
                delta.scores.append(score(row, token, request.logprobs, vocabulary, listed))
        self.tokens_left -= 1
        delta.ids.append(token)

        ends = token in request.end_ids and not request.ignore_eos
        hidden = ends or (token in vocabulary.special and token not in request.shown_ids)
        complete = (constraint is not None and constraint.accept(token)) or ends
        piece = b"" if hidden else vocabulary.piece(token)
        delta.text = self._transcript.add(piece, last=complete or not self.tokens_left)
        if complete or self._transcript.stopped:
            delta.finish = "stop"
        elif not self.tokens_left:
            delta.finish = "length"
        return token
