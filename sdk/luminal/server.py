"""The one seam between the light client and the server packages, crossed only when needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from luminal import extras
from luminal.errors import CompileError, DeviceError

if TYPE_CHECKING:
    import luminal_compiler as compiler
    import luminal_executors as executors
    import luminal_gateway.platform as platform

__all__ = ["compiler", "executors", "platform"]


@contextmanager
def device_errors() -> Iterator[None]:
    """Executors know nothing of `LuminalError`, which is all that callers are promised."""
    import luminal_executors as executors

    try:
        yield
    except executors.ArtifactError as error:
        raise CompileError(str(error)) from error
    except executors.ExecutorError as error:
        raise DeviceError(str(error)) from error


def __getattr__(name: str) -> object:
    if name == "compiler":
        extras.require_module("egglog", "server")
        import luminal_compiler as compiler

        return compiler
    if name == "executors":
        import luminal_executors as executors

        return executors
    if name == "platform":
        extras.require_all("server")
        import luminal_gateway.platform as platform

        return platform
    raise AttributeError(name)
