"""One model's prompts."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from typing import Any

import orjson

from luminal.language import Language
from luminal_gateway.prompts.dialects import DIALECTS, END_THINK, THINK, Dialect
from luminal_gateway.prompts.encoder import Encoder
from luminal_gateway.prompts.grammar import check_grammar, grammar_of
from luminal_gateway.prompts.jobs import Check, Conversation, Job, Layout, Prompt, Texts
from luminal_gateway.prompts.template import Template
from luminal_infra.errors import BadRequestError

_MOST_CHARACTERS = 4_000_000
_CHARACTERS_PER_TOKEN = 32
"""Real text has about four. A prompt over this bound is refused before it is encoded."""

_PROBE = {"name": "probe", "description": "", "parameters": {"type": "object", "properties": {}}}
_PROBE_CALL = {"id": "a" * 9, "type": "function", "function": {"name": "probe", "arguments": {}}}


class Prompter:
    def __init__(
        self, language: Language, limited: Callable[[], AbstractContextManager[None]]
    ) -> None:
        """The template runs, and schemas are compiled, within `limited`."""
        self._language, self._limited = language, limited
        self._encoder = Encoder(language.tokenizer, language.end_tokens)
        self._template: Template | None = None

    def prepare(self, job: Job, context: int) -> list[Prompt]:
        if isinstance(job, Texts):
            return [self._plain(prompt, job.echo, context) for prompt in job.prompts]
        with self._limited():
            if self._template is None and self._language.template is not None:
                self._template = Template(self._language.template)
            if isinstance(job, Check):
                return []
            text = self._text(job)
            layout = self._layout(job, text)
            if grammar := grammar_of(job.format, layout, self._encoder.added):
                check_grammar(grammar)
        ids = self._encoder.encode_rendered(_bounded(text, context))
        return [Prompt(ids, grammar=grammar, layout=layout)]

    def _plain(self, prompt: str | list[int], echo: bool, context: int) -> Prompt:
        if isinstance(prompt, str):
            return Prompt(self._encoder.encode(_bounded(prompt, context)), prompt if echo else "")
        # The scheduler refuses a prompt that is too long or has foreign ids, and says which.
        decodable = echo and len(prompt) <= context and all(0 <= id < 2**32 for id in prompt)
        return Prompt(prompt, self._encoder.decode(prompt) if decodable else "")

    def _text(self, job: Conversation) -> str:
        messages, tools, variables = self._encoder.defused((job.messages, job.tools, job.variables))
        if any("tool_calls" in message or "tool_call_id" in message for message in messages):
            messages = [self._fitted(message) for message in messages]
        text = self._render(messages, tools, variables)
        if tools and text == self._render(messages, (), variables):
            raise BadRequestError(
                "This model's chat template ignores tools, so the model would never see them. "
                "Leave out `tools`, or deploy a model that was trained to call them."
            )
        return text

    def _fitted(self, message: dict[str, Any]) -> dict[str, Any]:
        """A past call or its result, as this template can take it."""
        calls = message.get("tool_calls", ())
        if calls and "tool_calls" not in (self._language.template or ""):
            lines = [orjson.dumps(call["function"]).decode() for call in calls]
            return {**message, "content": "\n".join(filter(None, [message["content"], *lines]))}
        if self._dialect and self._dialect.short_ids:
            for call in calls:
                call["id"] = _short_id(call["id"])
            if "tool_call_id" in message:
                message["tool_call_id"] = _short_id(message["tool_call_id"])
        return message

    def _layout(self, job: Conversation, text: str) -> Layout:
        layout, end = Layout(self._encoder.pads), text[-100:].rstrip()
        tags: list[str] = []
        if END_THINK in (self._language.template or "") and not end.endswith(END_THINK):
            layout = replace(layout, thinking="begun" if end.endswith(THINK) else "maybe")
            tags += THINK, END_THINK
        if names := [tool.name for tool in job.format.tools]:
            if self._dialect is None:
                raise BadRequestError(
                    "This model's chat template writes tool calls in a form that Luminal cannot "
                    "read. Leave out `tools`, or use a model that writes them as Qwen, Hermes, "
                    "Llama 3 or Mistral does."
                )
            layout = replace(layout, dialect=self._dialect, tools=names)
            tags += self._dialect.tags
        added = self._encoder.added
        return replace(layout, tags={tag: added[tag] for tag in tags if tag in added})

    def _render(
        self, messages: Sequence[Any], tools: Sequence[Any], variables: Mapping[str, Any]
    ) -> str:
        fixed = {
            **self._language.special_tokens,
            "messages": messages,
            "tools": tools or None,
            "add_generation_prompt": True,
        }
        for name in sorted(variables.keys() & fixed.keys()):
            raise BadRequestError(f"chat_template_kwargs cannot set {name!r}; leave it out.")
        if self._template is None:
            raise BadRequestError(
                "This model has no chat template, as is usual for a base model. Call "
                "/v1/completions, or put a chat_template.jinja in its folder and deploy again."
            )
        return self._template.render({"documents": None, **variables, **fixed})

    @cached_property
    def _dialect(self) -> Dialect | None:
        """A model writes a call as its template writes a past one."""
        messages = [
            {"role": "user", "content": "?"},
            {"role": "assistant", "content": "", "tool_calls": [_PROBE_CALL]},
            {"role": "tool", "content": "!", "tool_call_id": _PROBE_CALL["id"]},
        ]
        try:
            text = self._render(messages, [{"type": "function", "function": _PROBE}], {})
        except BadRequestError:
            return None
        return next((dialect for dialect in DIALECTS if dialect.opening("probe") in text), None)


def _bounded(text: str, context: int) -> str:
    if len(text) > min(_CHARACTERS_PER_TOKEN * context, _MOST_CHARACTERS):
        raise BadRequestError(
            f"The prompt has {len(text):,} characters, and this model's maximum context length is "
            f"{context} tokens. Shorten it.",
            code="context_length_exceeded",
        )
    return text


def _short_id(given: str) -> str:
    fits = len(given) == 9 and given.isalnum()
    return given if fits else hashlib.sha256(given.encode()).hexdigest()[:9]
