"""The fields that the routes share. Any other is refused by name, unless it is null."""

from typing import Annotated, Any, TypeAlias

import orjson
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from luminal_gateway.json_limits import check_structure

MOST_MESSAGES = 10_000


class Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value is not None}


def only(*honoured: object, fix: str = "leave it out") -> AfterValidator:
    """For a field of OpenAI's that clients fill in unasked, and whose other values we lack."""

    def check(value: object) -> object:
        if value not in honoured:
            raise ValueError(f"{orjson.dumps(value).decode():.60} is not supported; {fix}")
        return value

    return AfterValidator(check)


def _flattened(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    texts = []
    for part in content:
        match part:
            case {"type": "text" | "input_text" | "output_text" | "reasoning_text", "text": str()}:
                texts.append(part["text"])
            case {"type": "refusal", "refusal": str(text)}:
                texts.append(text)
            case {"type": str(kind)} if not kind.endswith("text"):
                raise ValueError(f"parts of the type {kind!r:.50} are not supported; send text")
            case _:
                raise ValueError('a part must be {"type": "text", "text": ...}')
    return "\n".join(texts)


def _parsed(arguments: Any) -> Any:
    if isinstance(arguments, str):
        check_structure(arguments.encode())
    try:
        parsed = orjson.loads(arguments or "{}")
    except ValueError:
        parsed = None
    if not isinstance(parsed, dict):
        raise ValueError("must be a string that holds a JSON object")
    return parsed


Object: TypeAlias = dict[str, Any]
Text: TypeAlias = Annotated[str, BeforeValidator(_flattened, str | list[dict[str, Any]])]
Arguments: TypeAlias = Annotated[Object, BeforeValidator(_parsed, str)]
TopLogprobs: TypeAlias = Annotated[int, Field(ge=0, le=20)]
TokenCount: TypeAlias = Annotated[int, Field(ge=1, lt=2**31)]
