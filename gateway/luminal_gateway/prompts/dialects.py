"""The ways in which models write a tool call, and a thought."""

from dataclasses import dataclass

THINK, END_THINK = "<think>", "</think>"
PYTHON_TAG = "<|python_tag|>"
"""Llama 3 may put this before a call."""


@dataclass(frozen=True)
class Dialect:
    """Calls are written `marker lead call (between call)* end`, and a call `head JSON tail`."""

    marker: str = ""
    lead: str = ""
    head: str = '{"name": "NAME", "arguments": '
    tail: str = "}"
    between: str | None = None
    """None if a reply holds one call at most."""
    end: str = ""
    tags: tuple[str, ...] = ()
    """The parts of all this that a tokenizer may have as tokens."""
    short_ids: bool = False
    """Mistral's calls have ids of nine letters and digits, and its templates insist on that."""

    def heading(self, name: str) -> str:
        return self.head.replace("NAME", name)

    def opening(self, name: str) -> str:
        """All that comes before the arguments of a reply's first call."""
        return self.marker + self.lead + self.heading(name)


def _mistral(lead: str) -> Dialect:
    marker = "[TOOL_CALLS]"
    return Dialect(marker, lead, between=", ", end="]", tags=(marker,), short_ids=True)


HERMES = Dialect(
    marker="<tool_call>",
    lead="\n",
    between="\n</tool_call>\n<tool_call>\n",
    end="\n</tool_call>",
    tags=("<tool_call>", "</tool_call>"),
)
MISTRAL_BARE = Dialect(
    marker="[TOOL_CALLS]",
    head="NAME[ARGS]",
    tail="",
    between="[TOOL_CALLS]",
    tags=("[TOOL_CALLS]", "[ARGS]"),
)
LLAMA = Dialect(head='{"name": "NAME", "parameters": ')

DIALECTS = (HERMES, _mistral("["), _mistral(" ["), MISTRAL_BARE, LLAMA)
