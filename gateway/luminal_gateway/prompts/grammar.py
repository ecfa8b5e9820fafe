"""The grammar that holds a reply to its format, in llguidance's dialect of Lark.

With tools there always is one, so that a call which has begun names a real tool and is well-formed.
"""

import json
import re

from luminal_gateway.prompts.dialects import END_THINK, PYTHON_TAG, THINK, Dialect
from luminal_gateway.prompts.jobs import Format, Layout, Schema, Tool
from luminal_infra.errors import BadRequestError

# Given the freedom, a small model can fill a whole reply with whitespace.
_ONE_LINE = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
_NO_PARAMETERS = {"additionalProperties": False}
_JSON_LEXEME = r'"[^"]*"|[:,] |\{'


def grammar_of(wanted: Format, layout: Layout, python_tag: int | None = None) -> str | None:
    if wanted.schema is None and not wanted.tools:
        return None
    grammar = _Grammar(layout, python_tag)
    answers = (
        [] if wanted.must_call else [_json(wanted.schema) if wanted.schema is not None else "TEXT"]
    )
    if layout.dialect:
        answers += grammar.calls(layout.dialect, wanted)
    start = f"start: {grammar.thought()} ({' | '.join(answers)})"
    return "\n".join([start, *grammar.rules, r"TEXT: /(?s:.*)/", r"GAP: /\n{1,2}/"])


def check_grammar(grammar: str) -> None:
    """Compile it here first, where that has limits and holds up nobody else's steps."""
    from llguidance import LLMatcher

    if fault := LLMatcher.validate_grammar(grammar):
        reason = re.sub(r"^at \S+ |failed to compile JSON schema: ", "", fault)
        reason = " ".join(re.split(r"\n +\d+ \| ", reason)[0].split())
        raise BadRequestError(
            f"The JSON schema cannot be enforced: {reason:.300}. Correct or simplify it.",
            code="invalid_json_schema",
        )


class _Grammar:
    def __init__(self, layout: Layout, python_tag: int | None) -> None:
        self.rules: list[str] = []
        self._layout = layout
        self._tags = {**layout.tags, **({} if python_tag is None else {PYTHON_TAG: python_tag})}

    def thought(self) -> str:
        if self._layout.thinking == "never":
            return ""
        rest = f"{self._text_until(END_THINK)} GAP?"
        return rest if self._layout.thinking == "begun" else f"({self._spelled(THINK)} {rest})?"

    def calls(self, dialect: Dialect, wanted: Format) -> list[str]:
        """The alternatives for a reply that calls."""
        tail = self._spelled(dialect.tail)
        if dialect.short_ids:
            tail = rf'(", \"id\": \"" /[a-zA-Z0-9]{{9}}/ "\"")? {tail}'
        rests = {
            dialect.heading(tool.name): self._rule(f"{_arguments(tool, wanted.must_call)} {tail}")
            for tool in wanted.tools
        }
        call = self._rule(" | ".join(f"{self._spelled(head)} {rests[head]}" for head in rests))
        after_text = wanted.schema is None and not wanted.must_call
        if not dialect.marker:
            tag = self._spelled(PYTHON_TAG) if PYTHON_TAG in self._tags else ""
            if not after_text:
                return [f"{tag}? {call}" if tag else call]
            unmarked = [f"{self._text_until(head)} {rest}" for head, rest in rests.items()]
            return [*unmarked, f"{tag} {call}"] if tag else unmarked
        marker = (self._text_until if after_text else self._spelled)(dialect.marker)
        more = f"({self._spelled(dialect.between)} {call})*" if dialect.between else ""
        lead, end = self._spelled(dialect.lead), self._spelled(dialect.end)
        return [f"{marker} {lead} {call} {more if wanted.parallel else ''} {end}"]

    def _rule(self, body: str, options: str = "") -> str:
        name = f"rule_{len(self.rules)}"
        self.rules.append(f"{name}{options}: {body}")
        return name

    def _spelled(self, text: str) -> str:
        """The lexer is greedy, so `text` is cut as JSON would be: a schema may be its rival."""
        parts = re.split(f"({'|'.join([*map(re.escape, self._tags), _JSON_LEXEME])})", text)
        return " ".join(
            f"<[{self._tags[part]}]>" if part in self._tags else json.dumps(part)
            for part in parts
            if part
        )

    def _text_until(self, end: str) -> str:
        """A tag counts as much when it is spelled out as when it is one token."""
        letters = self._rule(f"TEXT {json.dumps(end)}", "[lazy]")
        return f"({letters} | TEXT {self._spelled(end)})" if end in self._tags else letters


def _arguments(tool: Tool, forced: bool) -> str:
    """A schema also fixes the order of keys, so it binds a free choice only if it is strict."""
    if not (tool.strict or forced):
        return _json({"type": "object"})
    return _json({**(tool.parameters or _NO_PARAMETERS), "type": "object"}, exact=tool.strict)


def _json(schema: Schema, exact: bool = True) -> str:
    options = {**_ONE_LINE, "lenient": not exact, "coerce_one_of": not exact}
    return f"%json {json.dumps({**schema, 'x-guidance': options})}"
