"""What a caller may ask of the engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from luminal_executors.generation.speech import Speech


@dataclass(frozen=True)
class Sampling:
    """Applied in the order of the fields. The defaults take the likeliest token."""

    repetition_penalty: float = 1.0
    """As in transformers: it scales the logits of the tokens in the prompt and the reply."""
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    """These two are OpenAI's, and count the reply's tokens alone."""
    temperature: float = 0.0
    top_k: int = 0
    """Zero keeps all."""
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int | None = None


@dataclass(frozen=True)
class Request:
    prompt: Sequence[int]
    max_tokens: int | None = None
    """For each choice. The context's end stops a reply too. Zero only reads the prompt."""
    n: int = 1
    sampling: Sampling = Sampling()
    end_ids: Sequence[int] = ()
    """Such a token ends a reply. It counts as a token, and has no text."""
    ignore_eos: bool = False
    """Treat `end_ids` as any other token."""
    stop: Sequence[str] = ()
    """A reply ends before the first of these, and no token is made after it."""
    shown_ids: Sequence[int] = ()
    """Special tokens have no text, but for these, such as the marker of a tool call."""
    logprobs: int | None = None
    """Score each token of a reply, and list this many of the likeliest in its place."""
    listed_ids: Sequence[int] = ()
    """These are listed after the likeliest, however unlikely they are."""
    prompt_logprobs: bool = False
    """Score the prompt's tokens too, with as many alternatives."""
    grammar: str | None = None
    """For llguidance, such as `LLMatcher.grammar_from_json_schema` gives."""
    speech: Speech | None = None
    """What a model with an encoder listens to."""
