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
    """`kind` is a float dtype, or q8, q4, q4k (with offsets) or q6k (blocks of 16)."""
    if len(shape) == 1:
        return rng.uniform(0.5, 1.5, shape).astype(np.float32)
    spread = shape[1] ** -0.5
    if not kind.startswith("q"):
        return (rng.standard_normal(shape, np.float32) * np.float32(spread)).astype(kind)
    width, most = {"q8": (32, 128), "q4": (32, 8), "q4k": (32, 8), "q6k": (16, 32)}[kind]
    blocks = shape[0], shape[1] // width
    scales = (rng.uniform(1, 2, blocks) * spread / most).astype("f4" if "k" in kind else "f2")
    if most > 8:
        return nn.Quantized(rng.integers(-most, most, (*blocks, width), np.int8), scales)
    pairs = rng.integers(0, 256, (*blocks, width // 2), np.uint8)
    if kind == "q4":
        return nn.Quantized(pairs, scales, zero=8)
    return nn.Quantized(pairs, scales, scales * rng.uniform(-9, -6, blocks).astype("f4"))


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
