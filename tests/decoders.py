"""Small random decoders, and steps for them."""

import numpy as np

from luminal import nn
from luminal.models.decoder import Architecture, Decoder

PAGE = 32


def architecture(layers=1, window=None, **changes):
    shape = {"width": 96, "inner": 160, "heads": 4, "kv_heads": 2, "head_width": 32} | changes
    half = shape["head_width"] // 2
    frequencies = [1e4 ** (-i / half) for i in range(half)]
    fixed = {"vocabulary": 200, "context": 1024, "windows": [window] * layers}
    return Architecture(**fixed | {"frequencies": frequencies} | shape)


def random_weight(rng, shape, kind):
    """`kind` is a float dtype, or is laid out as GGUF's Q8_0, Q4_0, Q5_0, Q4_K or Q6_K is."""
    if len(shape) == 1:
        return rng.uniform(0.5, 1.5, shape).astype(np.float32)
    spread = shape[1] ** -0.5
    if not kind.startswith("q"):
        return (rng.standard_normal(shape, np.float32) * np.float32(spread)).astype(kind)
    bits, width = int(kind[1]), 16 if kind == "q6k" else 32
    blocks, zero = (shape[0], shape[1] // width), 1 << bits - 1

    def scales(size):
        if "k" not in kind:
            return (rng.uniform(1, 2, blocks) * size).astype(np.float16)
        groups = shape[0], shape[1] // 256
        factors = (rng.uniform(1, 2, groups) * size / 48).astype(np.float16)
        return nn.Quantized(rng.integers(32, 64, (*groups, 256 // width), np.int8), factors)

    if bits == 8:
        return nn.Quantized(rng.integers(-128, 128, (*blocks, 32), np.int8), scales(spread / zero))
    codes = rng.integers(0, 2 * zero, (*blocks, width), np.uint8)
    offsets = scales(-spread) if kind == "q4k" else None
    return nn.Quantized.pack(codes, bits, scales(spread / zero), offsets, 0 if offsets else zero)


def decoder(kind="float32", seed=0, **changes):
    model, rng = Decoder(architecture(**changes)), np.random.default_rng(seed)
    parameters = model.named_parameters()
    model.load_state_dict({name: random_weight(rng, x.shape, kind) for name, x in parameters})
    return model.graph().program()


def step(*sequences):
    """The inputs for sequences, each given as (all its ids so far, how many are new, its pages)."""
    columns = {name: [] for name in ("input_ids", "positions", "first_pages", "pages", "wanted")}
    for ids, new, pages in sequences:
        columns["input_ids"] += list(ids[len(ids) - new :])
        columns["positions"] += range(len(ids) - new, len(ids))
        columns["first_pages"] += [len(columns["pages"])] * new
        columns["pages"] += pages[: -(-len(ids) // PAGE)]
        columns["wanted"].append(len(columns["input_ids"]) - 1)
    return {name: np.array(column, np.int32) for name, column in columns.items()}
