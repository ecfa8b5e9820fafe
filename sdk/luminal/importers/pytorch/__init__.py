"""PyTorch modules and `.pt2` archives as graphs. See `docs/pytorch.md`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from luminal.extras import require_module
from luminal.graph import Graph

if TYPE_CHECKING:
    import torch


def from_torch(
    module: torch.nn.Module | torch.export.ExportedProgram,
    args: Any = (),
    dynamic_shapes: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
) -> Graph:
    """The graph of `module` in evaluation mode, traced on the example `args` and `kwargs`.

    Inputs are named after the parameters of `forward`. `dynamic_shapes` is as for `torch.export`,
    and a name may stand for a `Dim`: `{"x": {0: "batch"}}`.
    """
    require_module("torch", "torch")
    from luminal.importers.pytorch.tracing import trace

    return trace(module, args, dynamic_shapes, kwargs or {})


def from_pt2(path: str | Path) -> Graph:
    """PyTorch may unpickle parts of an archive, so open only one that you trust."""
    require_module("torch", "torch")
    from luminal.importers.pytorch.archive import read_archive

    return read_archive(Path(path))
