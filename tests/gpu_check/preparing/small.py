"""Small artifacts that between them use every PTX instruction and every method of the printer.

When a big model is wrong, these tell which part of the back end to suspect.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import luminal as lm
from luminal.ir import primitives as p
from luminal.ir.ops import Op
from luminal.ir.samples import sample_inputs
from luminal_compiler.reference import interpret
from luminal_compiler.tuning.buckets import awkward_sizes
from luminal_compiler.verify import Verifier
from luminal_executors import Artifact
from luminal_executors.cuda import verification
from tests import decoders
from tests.compiler import graphs, test_steps
from tests.cuda.building import build, narrowest
from tests.random_graphs import random_program

_RANDOM_GRAPHS = 24


@dataclass(frozen=True)
class Small:
    program: Callable
    shows: tuple[str, ...] = ()
    """What its source must hold, or it would not test what its name says."""
    knobs: dict = field(default_factory=dict)
    sizes: dict | None = None
    seed: int | None = None
    """Of a random schedule. None stands for the default."""
    fast: bool = False
    tf32: bool = False


def _product(left, right, total):
    """Its shapes fill no tile. The casts are of inputs, so tensor cores round nothing more."""
    graph = lm.Graph()
    a, b = graph.input("a", (83, 208)), graph.input("b", (72, 208))
    if total == "int32":
        a, b = ((50 * x).clamp(-127, 127).int() for x in (a, b))
    a, b = (x.to(dtype).contiguous(barrier=True).to(total) for x, dtype in ((a, left), (b, right)))
    a.wrap(p.reduce(Op.SUM_REDUCE, (a[:, None] * b).node, (2,))).retrieve("y")
    return graph.program()


def _of_rows(function):
    graph = lm.Graph()
    function(graph.input("x", (7, 3000))).retrieve("y")
    return graph.program()


def _quantised(kind):
    return test_steps.product(kind)[0]


def cases(gpu):
    def product(left, right, total, *shows, tf32=False):
        shows += ("copy_async(",) * (gpu.capability >= 80)
        return Small(partial(_product, left, right, total), shows, {"panels": 1}, tf32=tf32)

    def quantised(kind, rows, *shows):
        knobs = {"panels": int(rows > 1)}
        return Small(partial(_quantised, kind), shows, knobs, {"rows": rows}, fast=True)

    def paged(tokens, parts, *shows):
        sizes = {"tokens": tokens, "listed": 16, "wanted": 2}
        return Small(test_steps.attention, shows, {"parts": parts}, sizes)

    found = {
        "elements": Small(partial(_of_rows, lambda x: x.tanh() + x.half().float().exp())),
        "softmax": Small(partial(_of_rows, lambda x: x.softmax(1))),
        "split-sum": Small(
            partial(_of_rows, lambda x: x.sum(1)), ("last_to_arrive(",), {"parts": 8}
        ),
        "sort": Small(partial(_of_rows, lambda x: x.argsort(1)), ("sort",)),
        "product-f32": product("float32", "float32", "float32", "multiply<"),
        "mma-f16": product("float16", "float16", "float32", "mma_f16"),
        "mma-i8-i8": product("int8", "int8", "int32", "mma_i8_i8"),
        "mma-i8-u8": product("int8", "uint8", "int32", "mma_i8_u8"),
        "mma-u8-i8": product("uint8", "int8", "int32", "mma_u8_i8"),
        "mma-u8-u8": product("uint8", "uint8", "int32", "mma_u8_u8"),
        "q8-one-row": quantised("q8", 1, "dot_signed"),
        "q4k-one-row": quantised("q4k", 1, "dot_int7"),
        "q8-rows": quantised("q8", 40, "mma_"),
        "q4k-rows": quantised("q4k", 40, "mma_"),
        "attention": Small(partial(graphs.attention, "causal"), sizes={"length": 150}),
        "paged-prompts": paged(64, 1),
        "paged-decoding": paged(2, 4, "last_to_arrive("),
        "decoder": Small(partial(decoders.decoder, "q8", vocabulary=3000, width=32, inner=32)),
    }
    if gpu.capability >= 80:
        found["mma-bf16"] = product("bfloat16", "bfloat16", "float32", "mma_bf16")
        found["mma-tf32"] = product("float32", "float32", "float32", "mma_f32", tf32=True)
    return found | {f"random-{n}": Small(partial(random_program, n), seed=n) for n in _seeds()}


def _seeds():
    """Of graphs that take made-up inputs, and whose ports need no library beside NumPy."""
    found = []
    for seed in range(4 * _RANDOM_GRAPHS):
        program = random_program(seed)
        ports = (*program.inputs.values(), *program.outputs.values())
        if len(found) < _RANDOM_GRAPHS and all(x.dtype != "bfloat16" for x in ports):
            found += [seed] * bool(
                interpret(program, [sample_inputs(program, awkward_sizes(program))])
            )
    return found


def write(case, gpu, folder):
    program = narrowest(case.program(), gpu.name) if case.fast else case.program()

    def pin(space):
        return {knob: x for knob, x in case.knobs.items() if x in space.knobs[knob]}

    built = build(
        program,
        folder,
        case.seed,
        gpu=gpu.name,
        tf32=case.tf32,
        nvrtc=True,
        pin=pin,
        sizes=case.sizes,
    )
    text = "".join(source.text for source in built.sources)
    if missing := [x for x in case.shows if x not in text]:
        raise ValueError(f"The case {folder.name} no longer uses {missing}; change its knobs.")
    trials = Verifier(program, case.tf32).trials([case.sizes or awkward_sizes(program)])
    assert trials, folder.name
    for header in folder.rglob("*.cuh"):  # The bundle has them once, in `source`.
        header.unlink()
    Artifact.seal(folder, {**built.manifest, "trials": verification.store(folder, trials)})
