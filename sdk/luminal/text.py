"""Text as editors and shells save it: UTF-8 or UTF-16, with or without a BOM, LF or CRLF."""

import io
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from luminal.errors import InputError


def read_text(file: Path) -> str:
    """Raises `OSError` or `UnicodeError`."""
    content = file.read_bytes()
    return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()


def stdin_lines() -> Iterator[str]:
    """Each as soon as it arrives."""
    stream = cast(io.TextIOWrapper, sys.stdin)
    encoding = json.detect_encoding(cast(io.BufferedReader, stream.buffer).peek(4))
    stream.reconfigure(encoding=encoding, errors="strict", newline=None)
    try:
        yield from iter(stream.readline, "")
    except UnicodeError as error:
        raise InputError(f"Cannot read standard input ({error}). Save it as UTF-8.") from None


def variable(name: str) -> str:
    """Empty if it is not set. A shell that reads a CRLF file leaves a CR on each value."""
    return os.environ.get(name, "").rstrip("\r\n")
