"""This machine's GPUs by type: as the operator declares them, or as the driver names them.

Ray would take the first GPU's type for that of all, so it is told what we find.
"""

import os
import re
import subprocess
from dataclasses import dataclass, field

from luminal.client.devices import device_names
from luminal_executors.gpus import GPUS
from luminal_infra.errors import StartupError

_QUERY = ("nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader")
_QUERY_SECONDS = 60


@dataclass(frozen=True)
class LocalGpus:
    ids: dict[str, list[str]] = field(default_factory=dict)
    """For each type, as CUDA_VISIBLE_DEVICES takes them."""
    warnings: list[str] = field(default_factory=list)


def local_gpus(declared: str | None) -> LocalGpus:
    """`declared` is the type of each visible GPU in turn, or `none`."""
    found = LocalGpus()
    if declared and declared.lower() == "none":
        return found
    visible = _visible(found.warnings)
    types = _declared(declared, visible) if declared else _detected(visible)
    for identifier, kind in types.items():
        if kind:
            found.ids.setdefault(kind, []).append(identifier)
        else:
            found.warnings.append(
                f"The {visible[identifier]} is not in use, since it is none of {', '.join(GPUS)}. "
                "If it has the architecture of one, declare that: luminal up --gpus TYPE."
            )
    return found


def _visible(warnings: list[str]) -> dict[str, str]:
    """Names by UUID. CUDA and the driver may number the same GPUs differently."""
    try:
        done = subprocess.run(_QUERY, capture_output=True, text=True, timeout=_QUERY_SECONDS)
    except FileNotFoundError:
        return {}
    except (OSError, subprocess.TimeoutExpired) as error:
        done = subprocess.CompletedProcess(_QUERY, 1, "", str(error))
    if done.returncode:
        warnings.append(f"nvidia-smi found no GPU: {(done.stderr or done.stdout).strip()}")
        return {}
    rows = re.findall(r"^(\d+), (\S+), (.+)$", done.stdout, re.MULTILINE)
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return {uuid: name for _, uuid, name in rows}
    return {
        uuid: name
        for choice in map(str.strip, chosen.split(","))
        for index, uuid, name in rows
        if choice == index or (choice.startswith("GPU-") and uuid.startswith(choice))
    }


def _detected(visible: dict[str, str]) -> dict[str, str | None]:
    words = {uuid: re.findall(r"[a-z\d]+", name.lower()) for uuid, name in visible.items()}
    return {uuid: next(filter(GPUS.__contains__, words[uuid]), None) for uuid in visible}


def _declared(text: str, visible: dict[str, str]) -> dict[str, str | None]:
    types = device_names(text)
    if unknown := [kind for kind in types if kind not in GPUS]:
        raise StartupError(f"No GPU type {unknown[0]!r}; use none, or some of: {', '.join(GPUS)}.")
    # Where nvidia-smi tells nothing, CUDA may still have them.
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(types)))))
    ids = list(visible) or list(filter(None, chosen.split(",")))
    if len(types) > len(ids):
        raise StartupError(
            f"--gpus names {len(types)} GPUs, but {len(ids)} can be seen; name fewer."
        )
    return dict(zip(ids, types, strict=False))
