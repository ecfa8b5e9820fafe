"""The `.lmg` format: one safetensors file, with a manifest of graphs. See `docs/lmg.md`."""

import json
from pathlib import Path

from luminal.bundle import Bundle
from luminal.errors import FormatError
from luminal.lmg.decoder import decode
from luminal.lmg.encoder import encode
from luminal.lmg.schema import MANIFEST_KEY, VERSION
from luminal.tensorfile import read_tensors, write_tensors

__all__ = ["VERSION", "read", "write"]


def write(bundle: Bundle, path: str | Path) -> None:
    """Replace `path` whole or not at all. The same bundle always gives the same bytes."""
    manifest, tensors = encode(bundle)
    text = json.dumps(manifest, separators=(",", ":"), allow_nan=False)
    try:
        decode(text, tensors)  # Better to fail here than at the upload.
    except FormatError as fault:
        raise FormatError(f"Cannot write {Path(path).name}: {fault}.") from None
    write_tensors(path, tensors, {MANIFEST_KEY: text})


def read(path: str | Path) -> Bundle:
    """Check the file whole, and map its weights into memory. It need not be trusted."""
    tensors, metadata = read_tensors(path)
    try:
        if MANIFEST_KEY not in metadata:
            raise FormatError("it holds tensors but no graph; give `luminal export` its folder")
        return decode(metadata[MANIFEST_KEY], tensors)
    except FormatError as fault:
        raise FormatError(f"Cannot read {Path(path).name}: {fault}.") from None
