"""What the gateway asks of a model's prompter, and what it gets back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from luminal_gateway.prompts.dialects import Dialect

Schema: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Tool:
    name: str
    parameters: Schema | None = None
    strict: bool = False


@dataclass(frozen=True)
class Format:
    """What a reply may consist of."""

    schema: Schema | None = None
    tools: Sequence[Tool] = ()
    must_call: bool = False
    parallel: bool = True


@dataclass(frozen=True)
class Conversation:
    """The messages and tools are in the form that transformers gives to a template."""

    messages: Sequence[Mapping[str, Any]]
    tools: Sequence[Mapping[str, Any]] = ()
    variables: Mapping[str, Any] = field(default_factory=dict)
    format: Format = Format()


@dataclass(frozen=True)
class Texts:
    """Prompts to continue as they are."""

    prompts: Sequence[str | list[int]]
    echo: bool = False


@dataclass(frozen=True)
class Check:
    """Only load the tokenizer and compile the template."""


Job: TypeAlias = Conversation | Texts | Check


@dataclass(frozen=True)
class Layout:
    """How to read the text of a reply."""

    padded: bool = False
    """Whether a space at the start is the tokenizer's, as with SentencePiece."""
    thinking: Literal["never", "maybe", "begun"] = "never"
    dialect: Dialect | None = None
    tools: Sequence[str] = ()
    tags: Mapping[str, int] = field(default_factory=dict)
    """The ids of those tags, around thoughts and calls, that are single tokens."""


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    echo: str = ""
    grammar: str | None = None
    layout: Layout = Layout()
