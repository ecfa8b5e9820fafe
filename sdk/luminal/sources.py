"""What a SOURCE may be, and which loader reads it."""

from collections.abc import Callable, Mapping
from pathlib import Path

from luminal import lmg
from luminal.bundle import Bundle
from luminal.errors import FormatError, UnsupportedError
from luminal.graph import Graph
from luminal.importers.onnx import from_onnx
from luminal.importers.pytorch import from_pt2
from luminal.ir.dtypes import DType
from luminal.models.storage import with_weights_as

_WEIGHTS = {"f32": DType.FLOAT32, "bf16": DType.BFLOAT16, "f16": DType.FLOAT16}
_IMPORTERS: Mapping[str, Callable[[Path], Graph]] = {".onnx": from_onnx, ".pt2": from_pt2}
_PICKLES = (".pt", ".pth", ".bin", ".ckpt")
_KINDS = "a .lmg, .onnx or .pt2 file, a model folder with safetensors weights, or hf:ORG/NAME"


def load(source: str | Path, weights: str | None = None) -> Graph:
    """The graph of a `.lmg`, `.onnx` or `.pt2` file, a model folder or `hf:ORG/NAME[@REVISION]`."""
    return Graph.from_bundle(load_bundle(source, weights))


def load_bundle(source: str | Path, weights: str | None = None) -> Bundle:
    """`weights` says how a model's weights are stored. Its arithmetic is the same either way."""
    if weights is not None and weights not in _WEIGHTS:
        raise UnsupportedError(f"Weights cannot be stored as {weights!r}; use f32, bf16 or f16.")
    path, dtype = Path(source), _WEIGHTS[weights] if weights else None
    if str(source).startswith("hf:") or path.is_dir():
        return _from_folder(str(source), dtype)
    if not path.exists():
        raise FormatError(f"{source} does not exist; give {_KINDS}.")
    suffix = path.suffix.lower()
    if suffix == ".gguf":
        raise UnsupportedError(f"GGUF files cannot be imported; give {_KINDS}.")
    if suffix in _PICKLES:
        raise UnsupportedError(
            f"{path.name} is a checkpoint, which holds no graph that Luminal can read. Load the "
            "module in PyTorch and pass it to luminal.from_torch()."
        )
    bundle = _IMPORTERS[suffix](path).bundle() if suffix in _IMPORTERS else lmg.read(path)
    return bundle if dtype is None else with_weights_as(bundle, dtype)


def _from_folder(source: str, weights: DType | None) -> Bundle:
    # Reading a .lmg file should not wait for these imports.
    from luminal.models.classifier import classifier_bundle, is_classifier
    from luminal.models.embedding import embedding_bundle
    from luminal.models.folder import Folder

    if source.startswith("hf:"):
        from luminal.models.hub import open_repository

        folder = open_repository(source)
    else:
        folder = Folder.local(Path(source))
    return (classifier_bundle if is_classifier(folder) else embedding_bundle)(folder, weights)
