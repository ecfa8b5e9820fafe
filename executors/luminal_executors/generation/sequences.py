"""A request inside the engine, and its sequences: one for each choice."""

from dataclasses import dataclass, field

from luminal_executors.generation.events import Ending, Score
from luminal_executors.generation.pages import prefix_key
from luminal_executors.generation.reply import Reply
from luminal_executors.generation.requests import Request


@dataclass(eq=False, slots=True)
class Job:
    id: int
    request: Request
    unfinished: list["Sequence"] = field(default_factory=list)
    prompt_scores: list[Score] = field(default_factory=list)
    cached_tokens: int = 0
    completion_tokens: int = 0
    preemptions: int = 0

    def ending(self, error: str | None = None) -> Ending:
        counts = self.cached_tokens, self.completion_tokens, self.preemptions
        return Ending(self.id, len(self.request.prompt), *counts, error)


@dataclass(eq=False, slots=True)
class Sequence:
    job: Job
    choice: int
    reply: Reply
    tokens: list[int]
    """The prompt, and the reply so far."""
    pages: list[int] = field(default_factory=list)
    """Those of its source, if it has one, and then those of its tokens."""
    computed: int = 0
    """The tokens that are in its pages, or will be after the step that has been planned."""
    lost: int = 0
    """The most that it had computed when it was preempted."""
    _keys: list[bytes] = field(default_factory=list)

    @property
    def scoring(self) -> bool:
        """Whether it still needs logits from within the prompt. The first choice scores for all."""
        request, scores = self.job.request, self.job.prompt_scores
        return request.prompt_logprobs and not self.choice and len(scores) < len(request.prompt)

    @property
    def skippable(self) -> int:
        """The tokens before the first whose logits it needs."""
        return len(self.job.prompt_scores if self.scoring else self.tokens) - 1

    def key(self, page: int, page_tokens: int) -> bytes:
        """That of the prefix which ends with one of its full pages."""
        keys = self._keys
        for start in range(len(keys) * page_tokens, (page + 1) * page_tokens, page_tokens):
            tokens = self.tokens[start : start + page_tokens]
            keys.append(prefix_key(keys[-1] if keys else b"", tokens))
        return keys[page]
