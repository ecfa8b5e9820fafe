"""What a SOURCE may be, and which loader reads it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from luminal import lmg
from luminal.bundle import Bundle, ChatTask
from luminal.errors import FormatError, UnsupportedError
from luminal.graph import Graph
from luminal.importers.onnx import from_onnx
from luminal.importers.pytorch import from_pt2
from luminal.ir.dtypes import DType
from luminal.models.storage import Storage, with_weights_as

# Reading a .lmg file should not wait for the other loaders, so they are imported where needed.
if TYPE_CHECKING:
    from luminal.models.folder import Folder

_WEIGHTS: Mapping[str | None, Storage] = {
    None: None,
    "f32": DType.FLOAT32,
    "bf16": DType.BFLOAT16,
    "f16": DType.FLOAT16,
    "q8": "q8",
    "q4": "q4",
}
_IMPORTERS: Mapping[str, Callable[[Path], Graph]] = {".onnx": from_onnx, ".pt2": from_pt2}
_PICKLES = (".pt", ".pth", ".bin", ".ckpt")
_KINDS = (
    "a .lmg, .gguf, .onnx or .pt2 file, a model folder with safetensors weights, or hf:ORG/NAME"
)


def load(source: str | Path, weights: str | None = None) -> Graph:
    """The graph of a `.lmg`, `.gguf`, `.onnx` or `.pt2` file, a folder or `hf:ORG/NAME[@REV]`."""
    return Graph.from_bundle(load_bundle(source, weights))


def load_bundle(
    source: str | Path, weights: str | None = None, *, scratch: Path | None = None
) -> Bundle:
    """`weights` says how a model's weights are stored. Its arithmetic is the same either way.

    A chat model's converted weights lie in nameless files, in `scratch` or the temporary folder.
    """
    if weights not in _WEIGHTS:
        raise UnsupportedError(
            f"Weights cannot be stored as {weights!r}; use f32, bf16, f16, q8 or q4."
        )
    path, storage = Path(source), _WEIGHTS[weights]
    if str(source).startswith("hf:") or path.is_dir():
        return _from_folder(_open(str(source)), storage, scratch)
    if not path.exists():
        raise FormatError(f"{source} does not exist; give {_KINDS}.")
    suffix = path.suffix.lower()
    if suffix == ".gguf" or _starts_as_gguf(path):
        from luminal.models.chat import chat_bundle
        from luminal.models.gguf import read_gguf

        return chat_bundle(read_gguf(path), storage, scratch)
    if suffix in _PICKLES:
        raise UnsupportedError(
            f"{path.name} is a checkpoint, which holds no graph that Luminal can read. Load the "
            "module in PyTorch and pass it to luminal.from_torch()."
        )
    bundle = _from_file(path, suffix)
    if storage is not None and isinstance(bundle.task, ChatTask):
        raise UnsupportedError(
            f"The weights of {path.name} are fixed; export it again from its folder or GGUF file."
        )
    dtype = _float(storage, path.name)
    return bundle if dtype is None else with_weights_as(bundle, dtype)


def _from_file(path: Path, suffix: str) -> Bundle:
    if suffix == ".safetensors":
        from luminal.models import yolo

        if yolo.is_yolo(path):
            return yolo.read_yolo(path).bundle()
    if suffix in _IMPORTERS:
        return _IMPORTERS[suffix](path).bundle()
    try:
        return lmg.read(path)
    except FormatError as error:
        if suffix in (".lmg", ".safetensors"):
            raise
        raise FormatError(f"{error} Give {_KINDS}.") from None


def _starts_as_gguf(path: Path) -> bool:
    """Ollama and the Hub's cache name their files by hash."""
    with suppress(OSError), path.open("rb") as file:  # The next reader will say what is wrong.
        return file.read(4) == b"GGUF"
    return False


def _open(source: str) -> Folder:
    from luminal.models.folder import Folder

    if not source.startswith("hf:"):
        return Folder.local(Path(source))
    from luminal.models.hub import open_repository

    return open_repository(source)


def _from_folder(folder: Folder, storage: Storage, scratch: Path | None) -> Bundle:
    from luminal.models import chat, classifier, embedding, lora, pretrained, transcription

    if folder.has(lora.CONFIG):
        checkpoint = lora.read_adapted(folder, _open, narrow=storage is None)
        return chat.chat_bundle(checkpoint, storage, scratch)
    if pretrained.is_chat(folder):
        return chat.chat_bundle(pretrained.read_folder(folder), storage, scratch)
    if not (folder.has("config.json") or folder.has("modules.json")):
        raise FormatError(
            f"{folder.name} lacks config.json; fetch or save the model again. If it holds GGUF "
            "files, give the path of one."
        )
    dtype = _float(storage, folder.name)
    if folder.has("config.json") and transcription.is_whisper(folder):
        return transcription.transcription_bundle(folder, dtype)
    if classifier.is_classifier(folder):
        return classifier.classifier_bundle(folder, dtype)
    return embedding.embedding_bundle(folder, dtype)


def _float(storage: Storage, name: str) -> DType | None:
    if storage is None or isinstance(storage, DType):
        return storage
    raise UnsupportedError(
        f"Only chat models can be stored as {storage}, and {name} is not one; use bf16 or f16."
    )
