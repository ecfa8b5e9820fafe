"""Weights from seeds. One kind of device always draws the same ones, so both sides get equal ones.

A recipe gives a tensor's shape, dtype and range, and its name is the seed. A placement says which
view of such a tensor the compiler wants at which offset.
"""

import zlib

import torch

from luminal_executors.cuda.device import CudaDevice

_PIECE_BYTES = 64 << 20


def draw(name, recipe, device):
    dtype, (low, high) = getattr(torch, recipe["dtype"]), recipe["range"]
    generator = torch.Generator(device).manual_seed(zlib.crc32(name.encode()))
    if not dtype.is_floating_point:
        codes = torch.empty(recipe["shape"], dtype=dtype, device=device)
        return codes.random_(low, high + 1, generator=generator)
    wide = torch.empty(recipe["shape"], device=device)
    return wide.uniform_(low, high, generator=generator).to(dtype)


def draw_all(model, device):
    return {name: draw(name, recipe, device) for name, recipe in model["recipes"].items()}


def placed(placement, weights):
    """Its bytes. A few, such as the rotary frequencies, belong to the graph and have no recipe."""
    if "hex" in placement:
        return torch.frombuffer(bytearray.fromhex(placement["hex"]), dtype=torch.uint8)
    view = weights[placement["recipe"]].as_strided(*placement["view"])
    return view.flatten().contiguous().view(torch.uint8)


class SeededDevice(CudaDevice):
    """The executor's own device, except that one model's weights come from tensors, not a file."""

    def __init__(self, driver, model, weights):
        super().__init__(driver)
        self._weights = self.allocate(model["weight_bytes"])
        pinned = driver.pin(min(model["weight_bytes"], _PIECE_BYTES))
        for placement in model["placements"]:
            offset = placement["offset"]
            for piece in placed(placement, weights).split(pinned.size):
                staged = pinned[: len(piece)]
                torch.from_numpy(staged).copy_(piece)
                driver.upload(self._weights.span.part(offset, staged.size), staged)
                driver.synchronize()
                offset += staged.size

    def weights(self, path):
        return self._weights

    def close(self):
        self._weights = None
        self.memory.drop_arena()
        self.memory.sweep()
