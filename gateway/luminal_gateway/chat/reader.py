"""Telling thoughts, content and tool calls apart in a reply's text, however it arrives."""

import secrets
from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple, TypeAlias

from luminal_executors.generation import Delta
from luminal_gateway.prompts.dialects import END_THINK, THINK
from luminal_gateway.prompts.jobs import Layout

Kind: TypeAlias = Literal["reasoning", "content", "call", "arguments"]


class Piece(NamedTuple):
    kind: Kind
    text: str
    """A call's text is the tool's name. The pieces of its arguments follow it."""
    call: int = 0
    """Which of the reply's calls it belongs to."""
    id: str = ""


class Reader:
    """Each state takes what it can from the held text, and says whether another state follows."""

    def __init__(self, layout: Layout) -> None:
        self.reasoning_tokens = 0
        self._calls = 0
        self._layout = layout
        self._in_thought = layout.thinking == "begun"
        self._state: Callable[[], bool] = self._start
        self._held, self._last, self._trim = "", False, False
        self._pieces: list[Piece] = []
        self._depth, self._quoted, self._escaped = 0, False, False
        self._first_calls: dict[str, str] = {}
        self._next_calls: dict[str, str] = {}
        if dialect := layout.dialect:
            self._first_calls = {dialect.opening(name): name for name in layout.tools}
            if between := dialect.between:
                self._next_calls = {between + dialect.heading(name): name for name in layout.tools}

    @property
    def called(self) -> bool:
        """Whether the text so far ends with whole calls."""
        return self._state == self._after_call

    def read(self, delta: Delta) -> list[Piece]:
        self._held += delta.text
        self._last, self._pieces = delta.finish is not None, []
        if self._layout.thinking != "never":
            self._count_thought(delta.ids)
        while self._held and self._state():
            pass
        return self._pieces

    def _count_thought(self, ids: Sequence[int]) -> None:
        tags = self._layout.tags
        for token in ids if END_THINK in tags else ():
            self._in_thought |= token == tags.get(THINK)
            self.reasoning_tokens += self._in_thought
            self._in_thought &= token != tags[END_THINK]

    def _start(self) -> bool:
        thinking, bare = self._layout.thinking, self._held.lstrip()
        if thinking == "maybe" and not self._last and THINK.startswith(bare) and bare != THINK:
            return False
        if thinking == "begun" or (thinking == "maybe" and bare.startswith(THINK)):
            self._held = bare if thinking == "begun" else bare.removeprefix(THINK)
            self._state, self._trim = self._reasoning, True
        else:
            self._held = self._held.removeprefix(" " * self._layout.padded)
            self._state = self._content
        return True

    def _reasoning(self) -> bool:
        if ended := self._pass_until((END_THINK,), "reasoning"):
            self._state, self._trim = self._content, True
        return bool(ended)

    def _content(self) -> bool:
        opening = self._pass_until(self._first_calls, "content")
        return opening is not None and self._call(self._first_calls[opening])

    def _after_call(self) -> bool:
        opening = self._pass_until(self._next_calls, None)
        return opening is not None and self._call(self._next_calls[opening])

    def _call(self, name: str) -> bool:
        self._pieces.append(Piece("call", name, self._calls, f"call_{secrets.token_hex(12)}"))
        self._calls += 1
        self._state = self._arguments
        return True

    def _arguments(self) -> bool:
        """The grammar has made them one JSON object."""
        end = len(self._held)
        for place, character in enumerate(self._held):
            if self._escaped:
                self._escaped = False
            elif character == '"':
                self._quoted = not self._quoted
            elif self._quoted:
                self._escaped = character == "\\"
            elif character in "{}":
                self._depth += 1 if character == "{" else -1
                if self._depth == 0:
                    end, self._state = place + 1, self._after_call
                    break
        self._pieces.append(Piece("arguments", self._held[:end], self._calls - 1))
        self._held = self._held[end:]
        return True

    def _pass_until(self, markers: Collection[str], kind: Kind | None) -> str | None:
        """Pass on what precedes the first marker, and give that marker, if one has come.

        Whitespace before a marker is dropped, so it is held for as long as one may follow.
        """
        text = self._held.lstrip() if self._trim else self._held
        self._trim &= not text
        marker = min((m for m in markers if m in text), key=text.index, default=None)
        if marker:
            before, _, self._held = text.partition(marker)
            before = before.rstrip()
        else:
            before = (
                text[: _certain(text, markers)].rstrip() if markers and not self._last else text
            )
            self._held = text[len(before) :]
        if before and kind:
            self._pieces.append(Piece(kind, before))
        return marker


def _certain(text: str, markers: Collection[str]) -> int:
    """How much of `text` cannot be the start of a marker. All markers start alike."""
    first = next(iter(markers))[0]
    place = text.find(first)
    while place >= 0 and not any(marker.startswith(text[place:]) for marker in markers):
        place = text.find(first, place + 1)
    return len(text) if place < 0 else place
