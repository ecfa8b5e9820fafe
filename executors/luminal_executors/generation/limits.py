"""The sizes of an engine, and whether a request keeps within them."""

from dataclasses import dataclass
from typing import Self

from luminal_executors.artifact import Artifact
from luminal_executors.errors import ArtifactError, BadInputError
from luminal_executors.generation.errors import ContextError
from luminal_executors.generation.requests import Request
from luminal_executors.generation.speech import SAMPLE, Speech


@dataclass(frozen=True)
class Limits:
    vocabulary: int
    context: int
    """The longest prompt and reply together."""
    pages: int
    page_tokens: int
    sequences: int = 64
    """The most in one step."""
    source_pages: int = 0
    """What each sequence holds, before its own pages, of what the encoder made of its speech."""
    window_samples: int = 0

    def __post_init__(self) -> None:
        room = (self.pages - self.source_pages) * self.page_tokens
        assert self.context <= room, "One sequence alone must always fit."

    @classmethod
    def of(cls, artifact: Artifact, context: int | None = None) -> Self:
        """By default one sequence may fill the cache."""
        if not (paging := artifact.manifest.get("paging")):
            raise ArtifactError(f"{artifact.folder} does not generate text; compile a chat model.")
        (logits,) = artifact.manifest["signature"]["outputs"]
        pages, page_tokens = paging["pages"], paging["page_tokens"]
        source_pages, window_samples = paging.get("source_pages", 0), 0
        if encoder := artifact.encoder:
            (window_samples,) = encoder.manifest["signature"]["inputs"][0]["shape"]
        return cls(
            logits["shape"][1],
            context or (pages - source_pages) * page_tokens,
            pages,
            page_tokens,
            source_pages=source_pages,
            window_samples=window_samples,
        )

    def reply_tokens(self, request: Request) -> int:
        """The most that each choice may get."""
        room = self.context - len(request.prompt)
        return room if request.max_tokens is None else request.max_tokens

    def check(self, request: Request) -> None:
        prompt = len(request.prompt)
        reply = 1 if request.max_tokens is None else request.max_tokens
        if not prompt:
            raise BadInputError("The prompt is empty; send at least one token.")
        self._check_speech(request.speech)
        if request.n < 1 or reply < 0:
            raise BadInputError("n must be at least 1, and max_tokens at least 0.")
        if prompt + reply > self.context:
            raise ContextError(
                f"This model's maximum context length is {self.context} tokens, and the request "
                f"needs {prompt + reply}: {prompt} for the prompt and {reply} for the reply. "
                "Shorten either, or deploy with a larger --max-context."
            )
        for where, ids in (
            ("The prompt", request.prompt),
            ("logit_bias", request.sampling.logit_bias),
        ):
            for token in (min(ids), max(ids)) if ids else ():
                if not 0 <= token < self.vocabulary:
                    raise BadInputError(
                        f"{where} has the token id {token}, and this model's ids are 0 to "
                        f"{self.vocabulary - 1}. Use the model's own tokenizer."
                    )

    def _check_speech(self, speech: Speech | None) -> None:
        if (speech is None) == bool(self.source_pages):
            raise BadInputError(f"This model takes {'no' if speech else 'only'} speech.")
        if speech and len(speech.samples) > self.window_samples * SAMPLE.itemsize:
            raise BadInputError(f"Send at most {self.window_samples} samples at a time.")
