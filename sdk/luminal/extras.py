"""The optional parts of the distribution, and how a user adds one."""

import re
import shlex
import sys
from importlib.util import find_spec

from luminal.errors import UnsupportedError

DISTRIBUTION = "luminal-cloud"


def install_command(extra: str) -> str:
    """It names this interpreter: another's pip would look for our name in a package index."""
    return shlex.join([sys.executable, "-m", "pip", "install", f"{DISTRIBUTION}[{extra}]"])


def missing(package: str, extra: str) -> UnsupportedError:
    return UnsupportedError(
        f"This needs the {extra} extra, and {package} is not installed. "
        f"Run: {install_command(extra)}"
    )


def require_module(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise missing(module, extra)


def require_all(extra: str) -> None:
    """For work in other processes, whose failed imports would reach only a log."""
    from importlib import metadata

    for requirement in metadata.requires(DISTRIBUTION) or ():
        if found := re.fullmatch(rf"([\w.-]+)[^;]*; extra == .{extra}.", requirement):
            try:
                metadata.distribution(found[1])
            except metadata.PackageNotFoundError:
                raise missing(found[1], extra) from None
