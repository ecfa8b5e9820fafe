"""A request to transcribe, which comes as a multipart form."""

from typing import Annotated, Any, Literal

import orjson
from pydantic import Field, ValidationError
from python_multipart import multipart

from luminal_gateway.chat.fields import Fields, only
from luminal_gateway.errors import BadFieldError, invalid_fields
from luminal_infra.errors import BadRequestError

FORM = "multipart/form-data"

_MOST_PARTS = 32
_LONGEST_FIELD = 64 * 1024


class TranscriptionRequest(Fields):
    file: bytes = Field(description="flac, m4a, mp3, mp4, ogg, wav or webm, told by its content.")
    model: str
    language: str | None = Field(None, description="A code such as 'en'. By default, detected.")
    prompt: str = Field("", description="Text for the transcript to follow in style and spelling.")
    temperature: float = Field(0, ge=0, le=1)
    response_format: Literal["json", "text", "verbose_json", "srt", "vtt"] = "json"
    timestamp_granularities: list[Annotated[str, only("segment", fix="ask for 'segment'")]] = Field(
        default_factory=list
    )
    chunking_strategy: Annotated[str, only("auto")] = "auto"
    stream: Annotated[bool, only(False)] = False

    def canonical(self) -> bytes:
        """The same for each repeat, which the form is not: it has a random boundary."""
        return orjson.dumps(self.model_dump(exclude={"file"})) + self.file


def parse_form(content_type: str, body: bytes) -> TranscriptionRequest:
    given: dict[str, Any] = {}
    for name, content in _parts(content_type, body):
        if name == "file":
            given[name] = content
        elif name.endswith("[]"):
            listed = given.get(key := name.removesuffix("[]"))
            given[key] = [*(listed if isinstance(listed, list) else ()), _text(name, content)]
        elif content:  # A web page sends its empty inputs too.
            given[name] = _text(name, content)
    try:
        return TranscriptionRequest.model_validate(given)
    except ValidationError as error:
        raise invalid_fields(error.errors(include_input=False)) from None


def _text(name: str, content: bytes) -> str:
    if len(content) > _LONGEST_FIELD:
        raise BadFieldError(name, f"it is over {_LONGEST_FIELD:,} bytes long; shorten it")
    try:
        return content.decode()
    except UnicodeError:
        raise BadFieldError(name, "it is not UTF-8") from None


def _parts(content_type: str, body: bytes) -> list[tuple[str, bytes]]:
    """They stay in memory, as the body is."""
    parts: list[tuple[str, bytes]] = []

    def take(part: multipart.Field | multipart.File) -> None:
        if len(parts) == _MOST_PARTS:
            raise BadRequestError(f"The form has over {_MOST_PARTS} parts; send fewer.")
        if isinstance(part, multipart.File):
            part.file_object.seek(0)
        content = part.file_object.read() if isinstance(part, multipart.File) else part.value
        parts.append(((part.field_name or b"").decode(errors="replace")[:100], content or b""))

    kind, options = multipart.parse_options_header(content_type)
    if kind != FORM.encode() or not (boundary := options.get(b"boundary")):
        raise BadRequestError(f"Send the fields and the file as {FORM}, as `curl -F` does.")
    try:
        limits = {"MAX_MEMORY_FILE_SIZE": len(body)}
        parser = multipart.FormParser(FORM, take, take, boundary=boundary, config=limits)
        parser.write(body)
        parser.finalize()
    except ValueError as error:
        raise BadRequestError(f"The body is not a valid form: {error}.") from None
    return parts
