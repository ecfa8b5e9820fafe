"""A LoRA adapter, as PEFT saves it, merged into its base model."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, PositiveInt

from luminal.errors import FormatError, UnsupportedError
from luminal.ir.dtypes import Array, DType
from luminal.models.chat import INPUT_TABLE, OUTPUT_TABLE, Checkpoint
from luminal.models.folder import Folder
from luminal.models.matrices import Derived, Rows, Weight, floats, take
from luminal.models.pretrained import read_folder
from luminal.models.storage import stored_as
from luminal.tensorfile import read_tensors

T = TypeVar("T")

CONFIG = "adapter_config.json"
_WEIGHTS = "adapter_model.safetensors"
_NAME = re.compile(
    r"base_model\.model\.(?P<module>.+?)\."
    r"(?P<part>lora_[AB]\.weight|lora_embedding_[AB]|lora_magnitude_vector|base_layer\.weight"
    r"|weight|bias)"
)
# Of a table that was resized and trained whole, PEFT saves these too, and never loads them.
_REPEATS = (".original_module.weight", ".modules_to_save.weight")
# These matter only in training, or show in which tensors the adapter has.
_HARMLESS = {
    "auto_mapping",
    "eva_config",
    "exclude_modules",
    "inference_mode",
    "layers_pattern",
    "layers_to_transform",
    "lora_dropout",
    "megatron_core",
    "modules_to_save",
    "peft_version",
    "qalora_group_size",
    "target_modules",
    "use_dora",
}


class _Adapter(BaseModel, extra="allow"):
    peft_type: Literal["LORA"]
    task_type: Literal["CAUSAL_LM", None] = None
    base_model_name_or_path: str | None = None
    revision: str | None = None
    r: PositiveInt = 8
    lora_alpha: float = 8
    use_rslora: bool = False
    rank_pattern: dict[re.Pattern[str], PositiveInt] = {}
    alpha_pattern: dict[re.Pattern[str], float] = {}
    bias: Literal["none"] = "none"
    # The other ways to start, such as PiSSA, change the base weights too.
    init_lora_weights: Literal[True, False, "gaussian", "eva", "orthogonal"] = True

    def rank(self, module: str) -> int:
        return _lookup(self.rank_pattern, module, self.r)

    def scale(self, module: str) -> float:
        rank, alpha = self.rank(module), _lookup(self.alpha_pattern, module, self.lora_alpha)
        return alpha / (math.sqrt(rank) if self.use_rslora else rank)


def read_adapted(folder: Folder, open_hub: Callable[[str], Folder], *, narrow: bool) -> Checkpoint:
    """Merged weights are float32, or if `narrow` are rounded to the dtypes of the base."""
    adapter = folder.settings(CONFIG, _Adapter)
    for key, value in (adapter.model_extra or {}).items():
        if value and key not in _HARMLESS:
            raise UnsupportedError(
                f"{folder.name}/{CONFIG} sets {key} to {value!r:.200}, which Luminal cannot "
                "honour. Merge it with PEFT's merge_and_unload(), and save the result."
            )
    modules = _modules(folder)
    base = read_folder(_base(folder, adapter, open_hub), folder)
    weights, tied = dict(base.weights), base.architecture.tied
    for module, parts in modules.items():
        if (saved := parts.pop("base_layer.weight", None)) is not None:
            name = _name(module, "weight")
            weights[INPUT_TABLE if tied and name == OUTPUT_TABLE else name] = saved
    changed = {_name(module, "weight") for module, parts in modules.items() if parts}
    if tied and changed & {INPUT_TABLE, OUTPUT_TABLE} and INPUT_TABLE in weights:
        weights[OUTPUT_TABLE], tied = weights[INPUT_TABLE], False
    for module, parts in modules.items():
        for whole in parts.keys() & {"weight", "bias"}:
            weights[_name(module, whole)] = parts.pop(whole)
        if parts:
            name = _name(module, "weight")
            weights[name] = _merged(module, weights.get(name), parts, adapter, narrow=narrow)
    table = weights.get(INPUT_TABLE)  # It may have grown, for new tokens.
    vocabulary = table.shape[0] if table is not None and table.shape else 1
    architecture = replace(base.architecture, tied=tied, vocabulary=vocabulary)
    return Checkpoint(folder.name, architecture, weights, base.language)


def _base(folder: Folder, adapter: _Adapter, open_hub: Callable[[str], Folder]) -> Folder:
    if folder.has("config.json") and folder.has_weights:
        return folder
    if name := adapter.base_model_name_or_path:
        for path in (Path(name), folder.path(CONFIG).parent / name):
            if path.is_dir():
                return Folder.local(path)
        if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
            return open_hub(f"hf:{name}" + (f"@{adapter.revision}" if adapter.revision else ""))
    raise FormatError(
        f"The base model of {folder.name}, {name!r}, is neither a folder nor ORG/NAME on the Hub; "
        f"correct base_model_name_or_path in its {CONFIG}."
    )


def _modules(folder: Folder) -> dict[str, dict[str, Array]]:
    if not folder.has(_WEIGHTS) and folder.has("adapter_model.bin"):
        raise UnsupportedError(
            f"{folder.name} has its weights only as a pickle, which could run code. If you trust "
            "it, load it with PEFT and call save_pretrained(), which writes safetensors."
        )
    modules: dict[str, dict[str, Array]] = {}
    for name, tensor in read_tensors(folder.path(_WEIGHTS))[0].items():
        if name.endswith(_REPEATS):
            continue
        if not (match := _NAME.fullmatch(name)):
            raise UnsupportedError(f"{folder.name} has the tensor {name!r}, which is not LoRA's.")
        modules.setdefault(match["module"], {})[match["part"]] = stored_as(name, tensor, None)
    if not modules:
        raise FormatError(f"{folder.name}/{_WEIGHTS} holds no tensors; save the adapter again.")
    return modules


def _merged(
    module: str, base: Weight | None, parts: Mapping[str, Array], adapter: _Adapter, *, narrow: bool
) -> Derived:
    magnitudes = parts.get("lora_magnitude_vector")  # DoRA also learns the length of each row.
    if parts.keys() == {"lora_embedding_A", "lora_embedding_B"}:
        left, right = parts["lora_embedding_A"].T, parts["lora_embedding_B"].T
    elif parts.keys() - {"lora_magnitude_vector"} == {"lora_A.weight", "lora_B.weight"}:
        left, right = parts["lora_B.weight"], parts["lora_A.weight"]
    else:
        raise UnsupportedError(f"The adapter's {', '.join(parts)} of {module} cannot be merged.")
    rank, scale = adapter.rank(module), adapter.scale(module)
    if (
        not isinstance(base, np.ndarray)
        or (left.shape, right.shape) != ((*base.shape[:1], rank), (rank, *base.shape[1:]))
        or (magnitudes is not None and magnitudes.shape != base.shape[:1])
    ):
        raise FormatError(
            f"The adapter's {module} does not fit the base model at rank {rank}; check "
            f"base_model_name_or_path in its {CONFIG}."
        )
    dtype = DType.of(base.dtype) if narrow else None

    def compute(rows: Rows) -> Array:
        merged = floats(take(base, rows)) + floats(left[rows]) @ floats(right) * scale
        if magnitudes is not None:
            merged *= (floats(magnitudes[rows]) / np.linalg.norm(merged, axis=1))[:, None]
        return stored_as(module, merged, dtype)

    return Derived(base.shape, compute)


def _name(module: str, part: str) -> str:
    return f"{module.removeprefix('model.')}.{part}"


def _lookup(patterns: Mapping[re.Pattern[Any], T], module: str, default: T) -> T:
    """A pattern matches the end of a module's name, from a dot on."""
    ends = [module[dot.end() :] for dot in re.finditer(r"^|\.", module)]
    return next((v for k, v in patterns.items() if any(map(k.fullmatch, ends))), default)
