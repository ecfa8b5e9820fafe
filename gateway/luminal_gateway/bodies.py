"""The bodies of inference requests: compressed or not, small or large."""

import asyncio
import json
import zlib
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import orjson
from fastapi import Request
from pydantic import BaseModel, ValidationError

from luminal_gateway.errors import invalid_fields
from luminal_gateway.json_limits import check_structure
from luminal_infra.errors import BadRequestError, TooLargeError

P = ParamSpec("P")
T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}


async def in_thread_if(slow: bool, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Small work takes less time than a hop to a thread. Large work would hold up everyone."""
    return await asyncio.to_thread(work, *args, **kwargs) if slow else work(*args, **kwargs)


async def read_body(request: Request, limit: int) -> bytes:
    body = await request.body()
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if encoding == "identity":
        return body
    plain = await asyncio.to_thread(inflate, body, encoding, limit)
    if hold := request.scope["state"].get("hold_bytes"):  # A job's attempt has none.
        hold(len(plain))
    return plain


def inflate(body: bytes, encoding: str, limit: int) -> bytes:
    if encoding not in WINDOW_BITS:
        raise BadRequestError(f"Content-Encoding {encoding!r} is unknown; use gzip or deflate.")
    stream = zlib.decompressobj(WINDOW_BITS[encoding])
    try:
        plain = stream.decompress(body, limit + 1)
    except zlib.error as error:
        raise BadRequestError(f"The body is not valid {encoding}: {error}.") from None
    if len(plain) > limit:
        raise TooLargeError(f"Decompressed, the body is over the limit of {limit:,} bytes.")
    if not stream.eof or stream.unused_data:
        raise BadRequestError(f"The body is not one whole {encoding} stream; send it again.")
    return plain


def parse_json(kind: type[M], text: bytes, *, allow_nan: bool = False) -> M:
    try:
        if (encoding := json.detect_encoding(text)) != "utf-8":  # As `curl -d @FILE` may send.
            text = text.decode(encoding).encode()
        check_structure(text)
        try:
            value = orjson.loads(text)
        except orjson.JSONDecodeError:
            if not allow_nan:
                raise
            value = json.loads(text.decode())  # Slower, but it reads bare NaN and Infinity.
    except ValueError as error:
        raise BadRequestError(f"The body is not valid JSON: {error}.") from None
    try:
        return kind.model_validate(value, strict=True)
    except ValidationError as error:
        raise invalid_fields(error.errors(include_input=False)) from None


def documented(kind: type[BaseModel], media_type: str = "application/json") -> dict[str, Any]:
    """The OpenAPI description of a body that the route parses by itself."""
    schema = kind.model_json_schema(ref_template="{model}")
    nested = schema.pop("$defs", {})

    def inlined(part: Any) -> Any:
        if isinstance(part, dict):
            if "$ref" in part:
                return inlined(nested[part["$ref"]])
            return {key: inlined(item) for key, item in part.items()}
        return list(map(inlined, part)) if isinstance(part, list) else part

    return {"requestBody": {"content": {media_type: {"schema": inlined(schema)}}}}
