"""A model's files, wherever they are kept: its settings and its weights."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from luminal.errors import FormatError, GraphError, UnsupportedError
from luminal.ir.dtypes import Array, DType
from luminal.models.storage import stored_as
from luminal.nn import Module
from luminal.tensorfile import read_tensors
from luminal.text import read_text

T = TypeVar("T")

_WEIGHTS = "model.safetensors"
_INDEX = f"{_WEIGHTS}.index.json"
_PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")
# The settings classes spell what they can honour as literals, and forbid what they do not know.
_REFUSALS = ("literal_error", "extra_forbidden", "none_required", "too_long")


class _ShardIndex(BaseModel):
    weight_map: dict[str, str]


@dataclass(frozen=True)
class Folder:
    """`fetch` gives a file's local path, and `has` says whether it exists without fetching it."""

    name: str
    has: Callable[[str], bool]
    fetch: Callable[[str], Path]

    @classmethod
    def local(cls, root: Path) -> "Folder":
        return cls(root.resolve().name, lambda file: (root / file).is_file(), root.joinpath)

    def within(self, path: str) -> "Folder":
        """A subfolder, which need not exist."""
        inner = self._inside(path)
        return Folder(
            str(self.name / inner),
            lambda file: self.has(str(inner / file)),
            lambda file: self.fetch(str(inner / file)),
        )

    def path(self, file: str) -> Path:
        if not self.has(str(self._inside(file))):
            raise FormatError(f"{self.name} lacks {file}; fetch or save the model again.")
        return self.fetch(file)

    def text(self, file: str) -> str:
        try:
            text = read_text(self.path(file))
        except (OSError, UnicodeError) as error:
            raise FormatError(f"Cannot read {self.name}/{file} as UTF-8: {error}") from None
        if text.startswith("version https://git-lfs"):
            raise FormatError(f"{self.name}/{file} is a git-LFS pointer; run `git lfs pull`.")
        return text

    def json(self, file: str) -> Any:
        try:
            return json.loads(self.text(file))
        except (ValueError, RecursionError) as error:
            raise FormatError(f"Cannot read {self.name}/{file} as JSON: {error}") from None

    def settings(self, file: str, schema: type[T], *, optional: bool = False) -> T:
        """A JSON file as `schema`. An `optional` one that is missing has the defaults."""
        content = {} if optional and not self.has(file) else self.json(file)
        return validated(content, schema, f"{self.name}/{file}")

    @property
    def has_weights(self) -> bool:
        return any(map(self.has, (_WEIGHTS, _INDEX, *_PICKLES)))

    def tensors(self) -> dict[str, Array]:
        if not self.has(_WEIGHTS) and self.has(_INDEX):
            shards = sorted(set(self.settings(_INDEX, _ShardIndex).weight_map.values()))
            return {k: v for shard in shards for k, v in read_tensors(self.path(shard))[0].items()}
        if not self.has(_WEIGHTS) and any(map(self.has, _PICKLES)):
            raise UnsupportedError(
                f"{self.name} has its weights only as {_PICKLES[0]}, a pickle, which could run "
                "code. If you trust it, load it with its own library and call save_pretrained(), "
                "which writes safetensors."
            )
        return read_tensors(self.path(_WEIGHTS))[0]

    def fill(self, module: Module, tensors: Mapping[str, Array], dtype: DType | None) -> None:
        """Load `tensors` into `module`, stored as `dtype` or else as they are."""
        try:
            module.load_state_dict({k: stored_as(k, v, dtype) for k, v in tensors.items()})
        except GraphError as error:
            raise FormatError(f"{self.name} does not match its config.json. {error}") from None

    def _inside(self, path: str) -> PurePosixPath:
        inner = PurePosixPath(path)
        if inner.is_absolute() or ".." in inner.parts or "\\" in path or "\0" in path:
            raise FormatError(f"{self.name} refers to {path!r}, which is outside its folder.")
        return inner


def validated(content: object, schema: type[T], where: str) -> T:
    try:
        return TypeAdapter(schema).validate_python(content)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        if fault["type"] not in _REFUSALS:
            reason = fault["msg"].removeprefix("Value error, ")
            raise FormatError(f"{where} is invalid{key and f' at {key!r}'}: {reason}.") from None
        choices = fault.get("ctx", {}).get("expected")
        raise UnsupportedError(
            f"{where} sets {key} to {fault['input']!r:.200}, which Luminal cannot honour"
            + (f"; it takes {choices}." if choices else ".")
        ) from None
