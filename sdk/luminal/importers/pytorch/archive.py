"""`.pt2` archives, as `torch.export.save` writes them."""

import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from luminal.errors import FormatError
from luminal.graph import Graph
from luminal.importers.pytorch.naming import Names
from luminal.importers.pytorch.program import to_graph

# A container in a signature, which is JSON within a JSON string.
_CONTAINER = re.compile(rb'\\"type\\": \\"([\w.]+)\\", \\"context')
_MOST_GROWTH, _SMALL_BYTES = 20, 64 * 2**20  # PyTorch itself does not compress weights.


@dataclass
class _Foreign:
    """Stands in for a model's own result class, whose library need not be installed here."""

    children: list[Any]
    context: Any


pytree.register_pytree_node(
    _Foreign,
    lambda node: (node.children, node.context),
    lambda children, context: _Foreign(list(children), context),
    serialized_type_name="luminal.Foreign",
)


def read_archive(path: Path) -> Graph:
    try:
        exported = _load(path)
    except Exception as error:  # PyTorch raises nothing narrower.
        raise FormatError(
            f"Cannot read {path.name}: {str(error).strip().splitlines()[0].rstrip('.'):.300}. "
            f"Write it with torch.export.save() of PyTorch {torch.__version__}; if it is a git-LFS "
            "pointer, run `git lfs pull`."
        ) from error
    return to_graph(exported, Names(path.stem))


def _load(path: Path) -> ExportedProgram:
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(entry.file_size for entry in archive.infolist())
        if unpacked > max(_MOST_GROWTH * path.stat().st_size, _SMALL_BYTES):
            raise FormatError(
                f"it unpacks to {unpacked:,} bytes, and the limit is {_MOST_GROWTH} times its size"
            )
        programs = [name for name in archive.namelist() if re.search(r"models/.*\.json$", name)]
        if not programs:
            raise FormatError("it holds no exported program")
        found = {kind for name in programs for kind in _CONTAINER.findall(_read(archive, name))}
    known = pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE
    with patch.dict(known, dict.fromkeys(set(map(bytes.decode, found)) - known.keys(), _Foreign)):
        return torch.export.load(path)


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    """`ZipFile.read` would unpack all that is there, and only then cut it to its stated size."""
    with archive.open(name) as file:
        return file.read(archive.getinfo(name).file_size)
