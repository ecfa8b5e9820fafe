"""A deployment that can be called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

from numpy.typing import ArrayLike

from luminal.client.inference import Outputs
from luminal.client.records import Classified, Deployment, Ranked
from luminal.client.tensors import as_arrays
from luminal.client.transcribing import Audio, Transcript
from luminal.ir.dtypes import Array

if TYPE_CHECKING:
    from luminal.client.clients import AsyncClient, Client


class Endpoint(Deployment):
    """Calls go to this very version, whatever is deployed under its name later."""

    _client: Client

    @classmethod
    def of(cls, deployment: Deployment, client: Client) -> Self:
        endpoint = cls.model_construct(**dict(deployment))
        endpoint._client = client
        return endpoint

    def infer(
        self, inputs: Mapping[str, ArrayLike], *, idempotency_key: str | None = None
    ) -> Outputs:
        """Run the graph. Python numbers and lists take the dtypes that it expects."""
        typed = as_arrays(inputs, self.graph.signature.inputs)
        return self._client.infer(self.reference, typed, idempotency_key=idempotency_key)

    def embed(self, texts: str | Sequence[str]) -> Array:
        return self._client.embed(self.reference, texts)

    def classify(self, texts: str | Sequence[str]) -> list[Classified]:
        return self._client.classify(self.reference, texts)

    def rerank(
        self, query: str, documents: Sequence[str], *, top_n: int | None = None
    ) -> list[Ranked]:
        return self._client.rerank(self.reference, query, documents, top_n=top_n)

    def transcribe(
        self, audio: Audio, *, language: str | None = None, prompt: str | None = None
    ) -> Transcript:
        return self._client.transcribe(self.reference, audio, language=language, prompt=prompt)


class AsyncEndpoint(Deployment):
    """An `Endpoint` of an `AsyncClient`."""

    _client: AsyncClient

    @classmethod
    def of(cls, deployment: Deployment, client: AsyncClient) -> Self:
        endpoint = cls.model_construct(**dict(deployment))
        endpoint._client = client
        return endpoint

    async def infer(
        self, inputs: Mapping[str, ArrayLike], *, idempotency_key: str | None = None
    ) -> Outputs:
        typed = as_arrays(inputs, self.graph.signature.inputs)
        return await self._client.infer(self.reference, typed, idempotency_key=idempotency_key)

    async def embed(self, texts: str | Sequence[str]) -> Array:
        return await self._client.embed(self.reference, texts)

    async def classify(self, texts: str | Sequence[str]) -> list[Classified]:
        return await self._client.classify(self.reference, texts)

    async def rerank(
        self, query: str, documents: Sequence[str], *, top_n: int | None = None
    ) -> list[Ranked]:
        return await self._client.rerank(self.reference, query, documents, top_n=top_n)

    async def transcribe(
        self, audio: Audio, *, language: str | None = None, prompt: str | None = None
    ) -> Transcript:
        return await self._client.transcribe(
            self.reference, audio, language=language, prompt=prompt
        )
