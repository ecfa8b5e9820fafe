"""The client of a Luminal platform."""

from luminal.client.clients import AsyncClient, Client
from luminal.client.endpoints import AsyncEndpoint, Endpoint
from luminal.client.login import LoginError
from luminal.client.steps import ApiError, UnreachableError

__all__ = [
    "ApiError",
    "AsyncClient",
    "AsyncEndpoint",
    "Client",
    "Endpoint",
    "LoginError",
    "UnreachableError",
]
