"""Attention written naively in primitives, with no search, beside PyTorch's fused kernel."""

import numpy as np

from luminal.compiled import CompiledModel
from luminal_compiler import Options
from tests.benchmarks import ours, table
from tests.benchmarks.turns import take_turns
from tests.compiler import graphs

LENGTH, WIDTH, WINDOW = 16_384, 64, 1024


def run(budget, threads):
    import torch

    torch.set_num_threads(threads)
    inputs = graphs.attention_inputs(LENGTH, heads=1, width=WIDTH)
    q, k, v = (torch.from_numpy(x)[None] for x in inputs.values())
    band = torch.ones(LENGTH, LENGTH, dtype=torch.bool).tril().triu(1 - WINDOW)
    # PyTorch's kernel has no soft cap, so that variant meets its plain attention.
    settings = {
        "plain": {},
        "capped": {},
        "causal": {"is_causal": True},
        "added": {"is_causal": True},
        "window": {"attn_mask": band},
    }
    labels = {
        "capped": "soft-capped",
        "added": "causal, by adding the lowest float",
        "window": f"window of {WINDOW}",
    }
    table.heading("ms", "Luminal", "PyTorch", "speed-up")
    for mask, setting in settings.items():
        program = graphs.attention(mask, heads=1, width=WIDTH, window=WINDOW)
        model = CompiledModel(program, Options(budget=0, threads=threads))

        def peer(setting=setting):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, **setting)[0].numpy()

        if mask != "capped":
            np.testing.assert_allclose(model(inputs)["y"], peer(), atol=1e-4)
        ms = take_turns({"ours": ours.runner(model, inputs), "peer": peer}, rounds=4)
        table.row(labels.get(mask, mask), *ms.values(), table.times(ms["peer"] / ms["ours"]))
