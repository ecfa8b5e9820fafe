"""The one seam between the light client and the server packages, crossed only when needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from luminal.errors import CompileError, DeviceError, UnsupportedError

if TYPE_CHECKING:
    import luminal_compiler as compiler
    import luminal_executors as executors
    import luminal_gateway.platform as platform

__all__ = ["compiler", "executors", "platform"]


@contextmanager
def _server_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UnsupportedError(
            f"This needs the server packages, and {error.name} is not installed. "
            "Run: pip install 'luminal-cloud[server]'"
        ) from error


@contextmanager
def device_errors() -> Iterator[None]:
    """Executors know nothing of `LuminalError`, which is all that callers are promised."""
    with _server_extra():
        import luminal_executors as executors
    try:
        yield
    except executors.ArtifactError as error:
        raise CompileError(str(error)) from error
    except executors.ExecutorError as error:
        raise DeviceError(str(error)) from error


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(name)
    with _server_extra():
        if name == "compiler":
            import luminal_compiler as compiler

            return compiler
        if name == "executors":
            import luminal_executors as executors

            return executors
        import luminal_gateway.platform as platform

        return platform
