"""ONNX models as graphs. See `docs/onnx.md`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from luminal.extras import require_module
from luminal.graph import Graph

if TYPE_CHECKING:
    from onnx import ModelProto


def from_onnx(
    model: str | Path | ModelProto,
    *,
    sizes: Mapping[str, int | tuple[int, int]] | None = None,
    constants: Mapping[str, object] | None = None,
) -> Graph:
    """The graph of an ONNX file or `ModelProto`, with its input and output names.

    `sizes` fixes a dynamic size by its name, or gives its least and greatest value. `constants`
    turns inputs into constants, which an input that decides a shape has to be.
    """
    require_module("onnx", "onnx")
    from luminal.importers.onnx.files import read_model
    from luminal.importers.onnx.model import import_model

    return import_model(read_model(model), sizes or {}, constants or {})
