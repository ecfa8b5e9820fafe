"""Artifacts written by hand around the kernels of `handmade.cu`, and a driver that keeps count."""

from collections import Counter
from pathlib import Path

import numpy as np

from luminal_compiler.cuda import toolchain
from luminal_executors import Artifact
from luminal_executors.cuda import sampling, verification
from luminal_executors.cuda.device import CudaDevice
from luminal_executors.cuda.driver import connect

TABLE = np.arange(100, dtype=np.float32) * 3
LEVEL = 0.5
SOURCE = str(Path(__file__).with_suffix(".cu"))


class Counting:
    """A driver that notes what it is asked for."""

    def __init__(self, driver):
        self.inner, self.calls, self.downloaded = driver, Counter(), 0

    def __getattr__(self, name):
        self.calls[name] += 1
        return getattr(self.inner, name)

    def download(self, pinned, source):
        self.downloaded += source.nbytes
        self.__getattr__("download")(pinned, source)


class RealDevice(CudaDevice):
    """It builds the cubins, which the emulator has no use for, for whatever GPU it finds."""

    def __init__(self):
        super().__init__(Counting(connect()))

    def _load(self, folder, manifest, share_states):
        architecture = f"sm_{self.identity.capability}"
        for code in filter(None, (*manifest["kernels"].values(), manifest.get("sampler"))):
            built = toolchain.start(Path(code["source"]).read_text(), architecture)
            (folder / code["cubin"]).write_bytes(built.result().data)
        target = manifest["target"] | {"architecture": architecture}
        return super()._load(folder, manifest | {"target": target}, share_states)


def inputs(ids, doublings=0):
    return {"ids": np.array(ids, np.int32), "doublings": np.zeros(doublings, np.uint8)}


def expected(ids, doublings=0, calls=0):
    """What `counter` gives after so many calls."""
    return TABLE[np.array(ids, int)] * 2**doublings + LEVEL + 1001 * calls


def counter(folder, *, repeats=0, slot=None, padding=0, trials=(), wrong=False, **changes):
    """It looks ids up, doubles them `repeats` times, and adds two states that each call raises.

    Its second plan gives the same, or, if `wrong`, has a launch too many.
    """
    floats = ["*", 4, "d0"]
    values, states = ["slot", 0, floats], [["tensor", 3, 4], ["tensor", 4, 4]]
    twice = _launch("twice", 1, values)

    def plan(tuned, *extra):
        actions = [
            _launch("look_up", 0, values, ["tensor", 0, floats], ["weights", 0, TABLE.nbytes]),
            {"count": repeats, "body": [twice]},
            *extra,
            _launch("shift", 2, ["tensor", 2, floats], values, *states),
            _launch("commit", None, *states),
        ]
        return {"tuned": tuned, "slots": [slot or floats], "indices": ["d0"], "actions": actions}

    folder.mkdir(exist_ok=True)
    weights = TABLE.tobytes() + bytes(padding) + np.float32(LEVEL).tobytes()
    manifest = {
        "signature": _signature(
            {"ids": ("int32", "n"), "doublings": ("uint8", "m")}, {"y": ("float32", "n")}
        ),
        "states": [{"bytes": 4, "offset": None}, {"bytes": 4, "offset": len(weights) - 4}],
        "port_bytes": [floats, "d1", floats],
        "kernels": _kernels("look_up", "twice", "shift", "commit"),
        "plans": [plan([4, 0]), plan([400, 0], *[twice] * wrong)],
        "trials": verification.store(folder, trials),
    }
    return _seal(folder, weights, manifest | changes)


def bigram(folder, table):
    """A chat model whose logits after the token `n` are `table[n]`."""
    names = ("input_ids", "positions", "first_pages")
    ports = dict.fromkeys(names, ("int32", "tokens"))
    ports |= {"pages": ("int32", "listed"), "wanted": ("int32", "wanted")}
    nbytes = [["*", 4, size] for size in ("d0", "d0", "d0", "d1", "d2")]
    nbytes.append(["*", table[0].nbytes, "d2"])
    tensors = (["tensor", number, nbytes[number]] for number in (5, 0, 4))
    launch = _launch("bigram", 0, *tensors, ["weights", 0, 4], ["weights", 16, table.nbytes])
    manifest = {
        "signature": _signature(ports, {"logits": ("float32", "wanted", table.shape[1])}),
        "paging": {"pages": 64, "page_tokens": 4},
        "states": [],
        "port_bytes": nbytes,
        "kernels": _kernels("bigram"),
        "plans": [{"tuned": [1, 1, 1], "slots": [], "indices": [], "actions": [launch]}],
        "sampler": {"cubin": "sample.cubin", "source": str(sampling.SOURCE)},
    }
    return _seal(folder, np.full(4, table.shape[1], np.int32).tobytes() + table.tobytes(), manifest)


def _launch(kernel, timer, *arguments):
    return {"kernel": kernel, "copies": 1, "arguments": arguments, "timer": timer}


def _kernels(*names):
    code = {"cubin": "handmade.cubin", "source": SOURCE, "shared_bytes": 0, "scratch_bytes": 0}
    return dict.fromkeys(names, code | {"threads": 32, "blocks": ["min", 4, ["//", "d0", 32]]})


def _signature(inputs, outputs):
    def ports(described):
        return [
            {"name": name, "dtype": dtype, "shape": shape, "shown": str(shape)}
            for name, (dtype, *shape) in described.items()
        ]

    owners = {size: number for number, (_, size) in enumerate(inputs.values())}
    rest = {"axis": 0, "scale": 1, "offset": 0, "low": 0, "high": 1 << 30}
    sizes = [{"name": name, "input": number} | rest for name, number in owners.items()]
    return {"inputs": ports(inputs), "outputs": ports(outputs), "sizes": sizes, "guards": []}


def _seal(folder, weights, manifest):
    (folder / "weights.bin").write_bytes(weights)
    common = {
        "device": "h100",
        "target": {"name": "h100", "architecture": "sm_90"},
        "weights": "weights.bin",
        "paging": None,
        "deciding": 1,
        "index_limit": 1 << 31,
    }
    return Artifact.seal(folder, common | manifest)
