"""Compile a model whose weights do not exist yet.

Each weight is a block of zeros that nothing writes, so it takes no memory. The compiler's packed
constants are views of those blocks, and a view's address tells which weight it is.
"""

import math

import numpy as np
from numpy.lib.array_utils import byte_bounds

from luminal import nn
from luminal.ir.node import toposort
from luminal.ir.ops import Op
from luminal_compiler.cuda.workshop import CudaWorkshop, _kernel
from luminal_compiler.lowering.plan import places
from luminal_compiler.weights import Packed

_ALIGNMENT = 64
_BLOCK, _LARGEST_CODE = 32, 127


def blank(name, recipe):
    return np.zeros(recipe["shape"], recipe["dtype"])


class Weights:
    """Writes down each recipe, and has `make(name, recipe)` give the array."""

    def __init__(self, make=blank):
        self.recipes, self._make = {}, make

    def between(self, name, shape, low, high, dtype="float32"):
        self.recipes[name] = {"shape": list(shape), "dtype": dtype, "range": [low, high]}
        return self._make(name, self.recipes[name])

    def matrix(self, name, shape, dtype, gain):
        """Its products are `gain` times as large as its inputs. `q8` is laid out as GGUF's Q8_0."""
        bound = gain * math.sqrt(3 / math.prod(shape[1:]))
        if dtype != "q8":
            return self.between(name, shape, -bound, bound, dtype)
        blocks, step = (shape[0], shape[1] // _BLOCK), bound / _LARGEST_CODE
        return nn.Quantized(
            self.between(name, (*blocks, _BLOCK), -_LARGEST_CODE, _LARGEST_CODE, "int8"),
            self.between(f"{name}.scales", blocks, step / 2, 3 * step / 2, "float16"),
        )


class WeightlessWorkshop(CudaWorkshop):
    def stock(self, plans):
        """Lays the weights out, and writes none."""
        read = (place for plan in plans for action in plan.actions for place in places(action))
        self.weight_bytes = 0
        for packed in dict.fromkeys(place for place in read if isinstance(place, Packed)):
            self._offsets[packed] = self.weight_bytes
            self.weight_bytes += packed.nbytes + -packed.nbytes % _ALIGNMENT

    def build_alone(self, source):
        """Gives its entry among a manifest's kernels."""
        entry = _kernel(source)
        (self.folder / entry["source"]).write_text(source.text)
        (self.folder / entry["cubin"]).write_bytes(self.cubin(source.text).data)
        return entry

    def placements(self, recipes):
        nodes = toposort(self.program.roots)
        homes = [(byte_bounds(x.arg.data), x.arg.name) for x in nodes if x.op is Op.CONSTANT]

        def placement(packed):
            data = np.atleast_1d(packed.node.arg.data.transpose(packed.order))
            start, _ = byte_bounds(data)
            home = next(((low, name) for (low, high), name in homes if low <= start < high), None)
            if home is None or packed.lanes or min(data.strides) < 0:
                raise ValueError(
                    f"The compiler has computed the constant {packed.node}, which no recipe can "
                    "give. Spell the model so that its weights need no folding."
                )
            low, name = home
            if name not in recipes:
                return {"hex": data.tobytes().hex()}
            strides = [stride // data.itemsize for stride in data.strides]
            return {"recipe": name, "view": [data.shape, strides, (start - low) // data.itemsize]}

        return [{"offset": offset, **placement(x)} for x, offset in self._offsets.items()]
