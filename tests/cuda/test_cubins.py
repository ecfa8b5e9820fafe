"""Real models at their real sizes build for each generation of GPU, as its hardware likes them."""

import re
import subprocess
from functools import cache
from importlib.metadata import files

import numpy as np
import pytest

import luminal as lm
from luminal import nn
from luminal.ir import caches
from luminal.models.decoder import Decoder
from luminal_compiler.cuda.workshop import cuda_backend
from luminal_compiler.drafts import Drafts
from luminal_compiler.lowering.plan import places
from luminal_compiler.terms import volume
from luminal_compiler.tiles import Kind
from luminal_compiler.tuning.buckets import choose_buckets
from luminal_compiler.weights import Packed
from luminal_executors.gpus import GPUS
from tests import decoders
from tests.cuda.building import narrowest
from tests.onnx_models import onnx_model
from tests.platforms import MINILM

NVDISASM = next(x for x in files("nvidia-cuda-nvdisasm") if x.name == "nvdisasm").locate()
GENERATIONS = ("t4", "a100", "l4", "h100", "b200")
LLAMA_3_8B = {"width": 4096, "inner": 14336, "heads": 32, "kv_heads": 8, "head_width": 128}


def llama(kind, layers=2):
    """Further layers add no kernel. Each weight is one value for all, so none takes memory."""

    def blank(shape, dtype):
        return np.broadcast_to(np.ones((), dtype), shape)

    def weight(*shape):
        if len(shape) == 1 or kind != "q8":
            return blank(shape, kind if len(shape) == 2 else np.float32)
        blocks = shape[0], shape[1] // 32
        return nn.Quantized(blank((*blocks, 32), np.int8), blank(blocks, np.float16))

    model = Decoder(decoders.architecture(layers, **LLAMA_3_8B, vocabulary=128256, context=8192))
    model.load_state_dict({name: weight(*x.shape) for name, x in model.named_parameters()})
    return caches.resized(model.graph().program(), 4096)


MODELS = {
    "minilm": cache(lambda: lm.load(f"hf:{MINILM}").program()),
    "resnet50": cache(lambda: lm.from_onnx(onnx_model("resnet50")).program()),
    "llama q8": lambda: llama("q8"),
    "llama bf16": lambda: llama("bfloat16"),
}


def default_plans(program, gpu, precision, folder):
    backend, fast = cuda_backend(GPUS[gpu]), precision == "fast"
    program = narrowest(program, gpu) if fast else program
    workshop = backend.workshop(program, folder, fast and backend.has_tf32)
    return workshop, [plan for (plan,) in Drafts(workshop, backend).partitions(alternatives=False)]


def instructions(cubin, folder):
    (folder / "kernel.cubin").write_bytes(cubin.data)
    listing = subprocess.check_output([NVDISASM, "-c", folder / "kernel.cubin"], text=True)
    return set(re.findall(r"\*/\s+(?:@!?\w+ )?([A-Z0-9]+)", listing))


def check(program, gpu, precision, folder):
    workshop, model = default_plans(program, gpu, precision, folder)
    sources = [source for scheduled in model for source in workshop.sources(scheduled).values()]
    assert not [source.name for source in sources if workshop.cubin(source.text).spilled_bytes]

    read = {x for each in model for action in each.plan.actions for x in places(action)}
    matrices = [x.node for x in read if isinstance(x, Packed) and x.nbytes > 1 << 20]
    assert len(matrices) == len(set(matrices))  # All plans share one layout of each.

    # A few rows are bound by memory, and tensor cores would gain them nothing.
    expected = set()
    for kernel, source in workshop.sources(model[-1]).items():
        narrow = [x.innermost for x in kernel.steps if x.innermost and x.innermost.words]
        wanted = {"HMMA" if dot.dtype.is_float else "IMMA" for dot in narrow}
        if wanted and rows(kernel, model[-1].plan.sizes) >= 16:
            assert wanted <= instructions(workshop.cubin(source.text), folder), source.text
            expected |= wanted
        assert precision == "fast" or not workshop.cubin(source.text).tensor_cores
    assert bool(expected) == (precision == "fast")


def rows(kernel, sizes):
    """How often its narrow dot uses each weight."""
    step = next(x for x in kernel.steps if x.innermost and x.innermost.words)
    weight = next(
        x for x in step.parts if x.op is Kind.LOAD and x.arg.constant and x.names & {*step.depth}
    )
    return volume(set(step.axes) - weight.names, sizes)


@pytest.mark.parametrize(
    ("make", "gpu"),
    [
        pytest.param(MODELS["minilm"], "t4", marks=pytest.mark.long),
        (lambda: llama("q8", layers=1), "h100"),
    ],
    ids=["minilm", "llama q8"],
)
def test_the_smallest_and_largest_calls_spill_nothing_and_use_tensor_cores(
    make, gpu, tmp_path, monkeypatch
):
    def ends(program, loads):
        smallest, *_, largest = choose_buckets(program, loads)
        return [smallest, largest]

    monkeypatch.setattr("luminal_compiler.drafts.choose_buckets", ends)
    check(make(), gpu, "fast", tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("gpu", GENERATIONS)
@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_spills_nothing_and_narrows_onto_tensor_cores(name, precision, gpu, tmp_path):
    check(MODELS[name](), gpu, precision, tmp_path)


@pytest.mark.long
def test_all_of_llamas_layers_build_as_two_do(tmp_path):
    check(llama("q8", layers=32), "h100", "fast", tmp_path)
