"""The grammar that holds a reply to its format, in llguidance's dialect of Lark.

With tools there always is one, so that a call which has begun names a real tool and is well-formed.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from llguidance import LLMatcher

from luminal_gateway.prompts.dialects import END_THINK, PYTHON_TAG, THINK, Dialect
from luminal_gateway.prompts.jobs import Format, Layout, Schema, Tool
from luminal_infra.errors import BadRequestError

# Given the freedom, a small model can fill a whole reply with whitespace.
_ONE_LINE = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
_NO_FORCING = '%llguidance {"no_forcing": true}\n'
_NO_PARAMETERS = {"additionalProperties": False}
_INTEGER_TYPES = ("integer", ["integer", "null"], ["null", "integer"])
_LARGEST_INTEGER = 2**63 - 1024
"""llguidance holds bounds as floats, and this is the last one below 2**63."""
_MOST_BOUNDED_INTEGERS = 16
"""Each takes a millisecond to compile, and a thousand exceed llguidance's limits."""
_JSON_LEXEME = r'"[^"]*"|[:,] |\{'


def grammar_of(wanted: Format, layout: Layout, added: Mapping[str, int]) -> str | None:
    """`added` has the tokenizer's added tokens, by their spelling."""
    if wanted.schema is None and not wanted.tools:
        return None
    # Where only one text can follow, llguidance encodes it, and would make a token of a look-alike.
    schemas = repr(wanted)
    options = _NO_FORCING if any(spelling in schemas for spelling in added) else ""
    return options + _Grammar(wanted, layout, added.get(PYTHON_TAG)).text()


def check_grammar(grammar: str) -> None:
    """Compile it here first, where that has limits and holds up nobody else's steps."""
    if fault := LLMatcher.validate_grammar(grammar):
        reason = re.sub(r"^at \S+ |failed to compile JSON schema: ", "", fault)
        reason = " ".join(re.split(r"\n +\d+ \| ", reason)[0].split())
        raise BadRequestError(
            f"The JSON schema cannot be enforced: {reason:.300}. Correct or simplify it.",
            code="invalid_json_schema",
        )


class _Grammar:
    def __init__(self, wanted: Format, layout: Layout, python_tag: int | None) -> None:
        self._wanted, self._layout = wanted, layout
        self._tags = {**layout.tags, **({} if python_tag is None else {PYTHON_TAG: python_tag})}
        self._few_integers = repr(wanted).count("'integer'") <= _MOST_BOUNDED_INTEGERS
        self._rules: list[str] = []

    def text(self) -> str:
        answers = self._calls(self._layout.dialect) if self._layout.dialect else []
        if not self._wanted.must_call:
            schema = self._wanted.schema
            answers.append("TEXT" if schema is None else self._json(schema))
        start = f"start: {self._thought()} ({' | '.join(answers)})"
        return "\n".join([start, *self._rules, r"TEXT: /(?s:.*)/", r"GAP: /\n{1,2}/"])

    def _thought(self) -> str:
        if self._layout.thinking == "never":
            return ""
        rest = f"{self._text_until(END_THINK)} GAP?"
        return rest if self._layout.thinking == "begun" else f"({self._spelled(THINK)} {rest})?"

    def _calls(self, dialect: Dialect) -> list[str]:
        """The alternatives for a reply that calls."""
        wanted, tail = self._wanted, self._spelled(dialect.tail)
        if dialect.short_ids:
            tail = rf'(", \"id\": \"" /[a-zA-Z0-9]{{9}}/ "\"")? {tail}'
        rests = {
            dialect.heading(tool.name): self._rule(f"{self._arguments(tool)} {tail}")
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
        name = f"rule_{len(self._rules)}"
        self._rules.append(f"{name}{options}: {body}")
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

    def _arguments(self, tool: Tool) -> str:
        """A schema also fixes the order of keys, so it binds a free choice only if it is strict."""
        if not (tool.strict or self._wanted.must_call):
            return self._json({"type": "object"})
        return self._json({**(tool.parameters or _NO_PARAMETERS), "type": "object"}, tool.strict)

    def _json(self, schema: Schema, exact: bool = True) -> str:
        options = {**_ONE_LINE, "lenient": not exact, "coerce_one_of": not exact}
        schema = _finite(schema) if self._few_integers else schema
        return f"%json {json.dumps({**schema, 'x-guidance': options})}"


def _finite(schema: Any) -> Any:
    """An integer with no bound gets that of 64 bits, or a model may write zeros for ever."""
    if isinstance(schema, list):
        return list(map(_finite, schema))
    if not isinstance(schema, dict):
        return schema
    bounded = dict(schema)
    for keyword, part in schema.items():
        if keyword in ("anyOf", "items", "prefixItems", "additionalProperties"):
            bounded[keyword] = _finite(part)
        elif keyword in ("properties", "$defs", "definitions") and isinstance(part, dict):
            bounded[keyword] = {name: _finite(inner) for name, inner in part.items()}
    if schema.get("type") in _INTEGER_TYPES and not schema.keys() & {"enum", "const", "multipleOf"}:
        if not schema.keys() & {"minimum", "exclusiveMinimum"}:
            bounded["minimum"] = -_LARGEST_INTEGER
        if not schema.keys() & {"maximum", "exclusiveMaximum"}:
            bounded["maximum"] = _LARGEST_INTEGER
    return bounded
