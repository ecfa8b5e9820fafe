"""What a SOURCE may be, and which loader reads it."""

from pathlib import Path

from luminal import lmg
from luminal.bundle import Bundle
from luminal.errors import FormatError, UnsupportedError
from luminal.graph import Graph
from luminal.ir.dtypes import DType

_WEIGHTS = {"f32": DType.FLOAT32, "bf16": DType.BFLOAT16, "f16": DType.FLOAT16}
_NOT_YET = {".onnx": "ONNX files", ".pt2": "torch.export archives", ".gguf": "GGUF files"}
_KINDS = "a .lmg file, a model folder with safetensors weights, or hf:ORG/NAME"


def load(source: str | Path, weights: str | None = None) -> Graph:
    """The graph of a `.lmg` file, a model folder or `hf:ORG/NAME[@REVISION]`."""
    return Graph.from_bundle(load_bundle(source, weights))


def load_bundle(source: str | Path, weights: str | None = None) -> Bundle:
    """`weights` says how a model's weights are stored. It computes in float32 either way."""
    if weights is not None and weights not in _WEIGHTS:
        raise UnsupportedError(f"Weights cannot be stored as {weights!r}; use f32, bf16 or f16.")
    path = Path(source)
    if str(source).startswith("hf:") or path.is_dir():
        return _from_folder(str(source), _WEIGHTS[weights] if weights else None)
    if not path.exists():
        raise FormatError(f"{source} does not exist; give {_KINDS}.")
    if path.suffix in _NOT_YET:
        raise UnsupportedError(f"{_NOT_YET[path.suffix]} cannot be imported yet; give {_KINDS}.")
    if weights is not None:
        raise UnsupportedError(
            f"The weights of {path.name} are fixed; export its model again to get {weights}."
        )
    return lmg.read(path)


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
