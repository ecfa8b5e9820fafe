"""The dashboard's files. They hold no data: the page gets all of that from the API."""

from fastapi import APIRouter, Request, Response
from starlette.staticfiles import StaticFiles

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "font-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser refuses every way of turning a string into markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # Ask each time, so that an upgrade never mixes old files in.
}
_files = StaticFiles(packages=[("luminal_gateway", "dashboard")])

router = APIRouter(prefix="/dashboard", include_in_schema=False)


@router.get("")
@router.get("/{path:path}")
async def dashboard_file(request: Request) -> Response:
    path = request.path_params.get("path") or "index.html"
    response = await _files.get_response(path, request.scope)
    response.headers.update(_HEADERS)
    return response
