"""The path of every request that sends texts and gets a row of numbers for each."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from fastapi import Request, Response
from pydantic import BaseModel, ConfigDict

from luminal.ir.dtypes import Array
from luminal_gateway import texts
from luminal_gateway.bodies import in_thread_if, parse_json, read_body
from luminal_gateway.metering import metered
from luminal_gateway.services import caller_of, services_of
from luminal_infra.errors import BadRequestError
from luminal_scheduler.scheduler import Model

_LARGE_BODY_BYTES = 2048
_MANY_TEXTS = 16


@dataclass(frozen=True)
class Result:
    request_id: str
    model: Model
    parts: Sequence[Mapping[str, Array]]

    def rows(self, output: str) -> Array:
        return np.concatenate([part[output] for part in self.parts])


class TextRequest(BaseModel):
    """A field that would be without effect is refused."""

    model_config = ConfigDict(extra="forbid")

    model: str
    user: str | None = None

    @abstractmethod
    def sequences(self, model: Model) -> list[texts.Tokens]:
        """What to run, once it is sure that the model can answer."""

    @abstractmethod
    def reply(self, result: Result) -> dict[str, Any]:
        """All fields but `model` and `usage`."""


async def answer(request: Request, kind: type[TextRequest]) -> Response:
    services, caller = await services_of(request), await caller_of(request)
    body = await read_body(request, services.settings.max_request_bytes)
    large = len(body) > _LARGE_BODY_BYTES
    wanted = await in_thread_if(large, parse_json, kind, body)
    model = await services.model(caller, wanted.model, request)
    async with metered(request, model, body) as meter:
        parts = await in_thread_if(large, _parts, wanted, model)
        tokens = meter.input_tokens = sum(len(part["input_ids"]) for part in parts)
        result = Result(meter.request_id, model, await meter.run(*parts))
        many = sum(len(part["offsets"]) - 1 for part in parts) > _MANY_TEXTS
        reply = await in_thread_if(many, _reply, wanted, result, tokens)
    return Response(reply, media_type="application/json")


def wrong_route(model: Model, action: str) -> BadRequestError:
    return BadRequestError(f"{model.version.name} does not {action}; call {model.version.route}.")


def _parts(wanted: TextRequest, model: Model) -> list[dict[str, Array]]:
    return list(texts.packed_parts(model.graph, wanted.sequences(model), model.runnable.batch_work))


def _reply(wanted: TextRequest, result: Result, tokens: int) -> bytes:
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    reply = {**wanted.reply(result), "model": wanted.model, "usage": usage}
    return orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY)
