"""The ASGI application."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from luminal.client.tensors import HEADER_LENGTH
from luminal_gateway import VERSION
from luminal_gateway.auditor import Auditor
from luminal_gateway.doorway import Doorway
from luminal_gateway.errors import error_response
from luminal_gateway.routes import (
    accounts,
    audio,
    billing,
    caps,
    dashboard,
    deployments,
    generation,
    health,
    invoices,
    jobs,
    openai,
    quotas,
    releases,
    scores,
    sessions,
    tensors,
    uploads,
    warming,
)
from luminal_gateway.services import Services


def create_app(services: Services) -> FastAPI:
    app = FastAPI(
        title="Luminal Cloud",
        version=VERSION,
        docs_url=None,  # These pages would load their scripts from a CDN.
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.services = services
    for routes in (
        generation,
        openai,
        audio,
        scores,
        tensors,
        jobs,
        uploads,
        deployments,
        releases,
        warming,
        quotas,
        billing,
        caps,
        dashboard,
        invoices,
        accounts,
        sessions,
        health,
    ):
        app.include_router(routes.router)
    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Auditor, services, app.routes)
    app.add_middleware(Doorway, services)
    if origins := services.settings.allow_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_credentials=False,  # Or those pages could read a session's CSRF token.
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["X-Request-Id", "Server-Timing", "Retry-After", HEADER_LENGTH],
        )
    schema = app.openapi()
    schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"key": []}]
    return app


async def _refuse(request: Request, error: Exception) -> Response:
    return error_response(error, request.scope["path"])
