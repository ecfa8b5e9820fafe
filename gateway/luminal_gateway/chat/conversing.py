"""Tools, formats and the other fields that chat completions and responses have in common."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from luminal_gateway.chat.fields import Fields, Object, only
from luminal_gateway.chat.shapes import GenerationRequest, Json
from luminal_gateway.errors import BadFieldError
from luminal_gateway.prompts import jobs

_MOST_TOOLS = 128


class Function(Fields):
    name: str = Field(pattern=r"^[a-zA-Z0-9_.:-]{1,128}$")
    description: str | None = None
    parameters: Object | None = None
    strict: bool | None = None

    @model_validator(mode="after")
    def _takes_an_object(self) -> "Function":
        if (self.parameters or {}).get("type", "object") != "object":
            raise ValueError("its parameters must have the type 'object'")
        return self

    def for_template(self) -> Json:
        given = {name: value for name, value in self if name != "type" and value is not None}
        return {"type": "function", "function": given}


class ReplyFormat(Fields):
    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str | None = None
    description: str | None = None
    definition: Object | None = Field(default=None, alias="schema")
    strict: bool | None = Field(default=None, description="A schema is always enforced.")

    @model_validator(mode="before")
    @classmethod
    def _unnested(cls, given: Any) -> Any:
        """A chat completion has the schema one level deeper than a response has."""
        match given:
            case {"json_schema": dict(nested), **others}:
                return others | nested
        return given

    @model_validator(mode="after")
    def _schema_fits_type(self) -> "ReplyFormat":
        if (self.definition is not None) != (self.type == "json_schema"):
            raise ValueError("the type 'json_schema' needs a schema, and no other type takes one")
        return self

    @property
    def enforced(self) -> jobs.Schema | None:
        return {"type": "object"} if self.type == "json_object" else self.definition


class Conversing(GenerationRequest):
    tool_choice: str | Object = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: Object = Field({}, description="Variables for the template.")
    metadata: dict[str, str] = {}
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None
    prompt_cache_retention: Annotated[str, only("in_memory")] = "in_memory"
    service_tier: Annotated[str, only("auto", "default")] = "auto"
    store: Annotated[bool, only(False, fix="nothing is stored, so leave it out")] = False

    def conversation(
        self,
        messages: Sequence[Mapping[str, Any]],
        functions: Sequence[Function],
        reply: ReplyFormat,
        effort: str | None,
    ) -> jobs.Conversation:
        tools = {f.name: jobs.Tool(f.name, f.parameters, bool(f.strict)) for f in functions}
        if len(tools) < len(functions):
            raise BadFieldError("tools", "two have the same name; rename one")
        if len(tools) > _MOST_TOOLS:
            raise BadFieldError("tools", f"there are {len(tools)}; offer {_MOST_TOOLS} at most")
        mode, names = _choice(self.tool_choice, list(tools))
        if unknown := [name for name in names if name not in tools]:
            raise BadFieldError("tool_choice", f"{unknown[0]!r:.100} is not among the tools")
        if mode == "required" and not names:
            raise BadFieldError("tool_choice", "a call is required, but there are no tools")
        single = isinstance(self.tool_choice, dict) and self.tool_choice["type"] == "function"
        return jobs.Conversation(
            [{**m, "role": "system"} if m["role"] == "developer" else m for m in messages],
            [function.for_template() for function in functions] if names else (),
            ({"enable_thinking": False} if effort else {}) | self.chat_template_kwargs,
            jobs.Format(
                reply.enforced,
                [tools[name] for name in names],
                must_call=mode == "required",
                parallel=self.parallel_tool_calls and not single,
            ),
        )


def past_call(id: str, name: str, arguments: Json) -> Json:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _choice(choice: Any, offered: list[str]) -> tuple[str, list[str]]:
    """Whether a call is required, and of which tools, from either route's spelling."""
    match choice:
        case "none":
            return "auto", []
        case "auto" | "required":
            return choice, offered
        case {"type": "function", "name": str(name)}:
            return "required", [name]
        case {"type": "function", "function": {"name": str(name)}}:
            return "required", [name]
        case {"type": "allowed_tools", "allowed_tools": dict(allowed)}:
            return _choice({**allowed, "type": "allowed_tools"}, offered)
        case {"type": "allowed_tools", "mode": "auto" | "required" as mode, "tools": list(tools)}:
            return mode, list(dict.fromkeys(n for tool in tools for n in _choice(tool, [])[1]))
    raise BadFieldError(
        "tool_choice", "must be 'none', 'auto', 'required', a function or allowed_tools"
    )
