"""One step of training a small GPT with AdamW, beside PyTorch: eager, and under torch.compile."""

import time
from itertools import cycle

import numpy as np

import luminal as lm
from tests.benchmarks import ours, table
from tests.benchmarks.turns import take_turns, undisturbed

# Layers, width, heads, and the batch and the length of its texts.
SHAPES = [(2, 64, 4, 8, 32), (4, 128, 4, 16, 64), (4, 256, 4, 8, 128), (2, 768, 12, 4, 128)]
VOCABULARY, RATE = 256, 1e-3


def gpt(nn, layers, width, heads):
    """The same code builds it from `luminal.nn` or from `torch.nn`."""

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

        def forward(self, x):
            parts = self.qkv(self.norm1(x)).chunk(3, -1)
            q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
            attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.mix(attended.transpose(1, 2).flatten(2))
            return x + self.down(nn.functional.gelu(self.up(self.norm2(x))))

    class Gpt(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.places = nn.Embedding(VOCABULARY, width), nn.Embedding(128, width)
            self.blocks = nn.Sequential(*(Block() for _ in range(layers)))
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, VOCABULARY)

        def forward(self, ids, places, targets):
            x = self.blocks(self.words(ids) + self.places(places))
            logits = self.head(self.norm(x)).flatten(0, 1)
            return nn.functional.cross_entropy(logits, targets.flatten())

    return Gpt()


def step_graph(model, batch, length):
    graph = lm.Graph()
    ids, targets = (graph.input(name, (batch, length), "int64") for name in ("ids", "targets"))
    learner = lm.optim.trainable(graph, model)
    loss = learner(ids, graph.arange(length), targets).retrieve("loss")
    lm.optim.AdamW(learner, RATE).step(loss)
    return graph


def torch_step(model, shape, compiled=False):
    """With PyTorch's fused AdamW, which is its fastest on a CPU."""
    import torch

    twin, places = gpt(torch.nn, *shape[:3]), torch.arange(shape[4])
    twin.load_state_dict({name: torch.tensor(x) for name, x in model.state_dict().items()})
    optimizer = torch.optim.AdamW(twin.parameters(), RATE, fused=True)
    forward = torch.compile(twin, dynamic=False) if compiled else twin

    def step(batch):
        optimizer.zero_grad()
        loss = forward(torch.from_numpy(batch["ids"]), places, torch.from_numpy(batch["targets"]))
        loss.backward()
        optimizer.step()
        return {"loss": loss.item()}

    return step


def run(budget, threads):
    import torch
    from torch._inductor.utils import fresh_cache

    torch.set_num_threads(threads)
    table.heading(
        *("ms", "Luminal", "no search", "PyTorch", "`torch.compile`", "over PyTorch"),
        *("over `torch.compile`", "Compiling, s: no search / `torch.compile`"),
    )
    for shape in SHAPES:
        with fresh_cache():
            _compare(shape, budget, threads)


def _compare(shape, budget, threads):
    layers, width, heads, batch, length = shape
    model = gpt(lm.nn, layers, width, heads)
    model.reset_parameters(seed=0)
    texts = np.random.default_rng(0).integers(VOCABULARY, size=(256, batch, length + 1))
    batches = [{"ids": x[:, :-1].copy(), "targets": x[:, 1:].copy()} for x in texts]
    makers = {
        "plain": lambda: ours.compiled(step_graph(model, batch, length), 0, threads),
        "searched": lambda: ours.compiled(step_graph(model, batch, length), budget, threads),
        "eager": lambda: torch_step(model, shape),
        "compiled": lambda: torch_step(model, shape, compiled=True),
    }
    steps, seconds, losses = {}, {}, []
    for name, make in makers.items():
        start = time.perf_counter()
        steps[name] = make()
        losses.append([steps[name](batches[0])["loss"] for _ in range(4)])
        seconds[name] = time.perf_counter() - start
    np.testing.assert_allclose(losses, [losses[-1]] * len(losses), rtol=1e-3)
    runners = {name: _runner(step, batches) for name, step in steps.items()}
    with undisturbed():
        ms = take_turns(runners, rounds=6)
    table.row(
        f"{layers} layers of {width}, {batch}×{length}",
        *(ms[name] for name in ("searched", "plain", "eager", "compiled")),
        *(table.times(ms[peer] / ms["searched"]) for peer in ("eager", "compiled")),
        f"{seconds['plain']:.0f} / {seconds['compiled']:.0f}",
    )


def _runner(step, batches):
    stream = cycle(batches)
    return lambda: step(next(stream))
