"""OpenAI's routes that generate text."""

from fastapi import APIRouter, Request, Response

from luminal_gateway.bodies import documented
from luminal_gateway.chat.answering import answer
from luminal_gateway.chat.chat_completions import ChatRequest
from luminal_gateway.chat.completions import CompletionRequest
from luminal_gateway.chat.responses import ResponseRequest

router = APIRouter(prefix="/v1", tags=["OpenAI"])


@router.post("/chat/completions", openapi_extra=documented(ChatRequest))
async def chat_completions(request: Request) -> Response:
    return await answer(request, ChatRequest)


@router.post("/completions", openapi_extra=documented(CompletionRequest))
async def completions(request: Request) -> Response:
    return await answer(request, CompletionRequest)


@router.post("/responses", openapi_extra=documented(ResponseRequest))
async def responses(request: Request) -> Response:
    """Stateless: nothing is stored, and `input` holds the whole conversation."""
    return await answer(request, ResponseRequest)
