"""Each way to share a kernel among a GPU's threads, on shapes that fill no tile."""

import numpy as np
import pytest

import luminal as lm
from luminal.ir import dims, interpreter
from luminal.ir import primitives as p
from luminal.ir.ops import Op
from luminal_compiler.lowering.machine import gpu_machine
from luminal_compiler.precision.choice import choose_formats
from luminal_executors import BadInputError
from luminal_executors.gpus import GPUS
from tests.compiler import graphs, test_steps
from tests.compiler.building import assert_matches_interpreter
from tests.cuda.building import build
from tests.decoders import step
from tests.sdk import test_numerics
from tests.selecting import only

SEEDS = [*range(2), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 12))]


def pinned(**wanted):
    """For every kernel that has such an option."""
    return lambda space: {k: x for k, x in wanted.items() if x in space.knobs[k]}


def text(built):
    return "".join(source.text for source in built.sources)


def matmul(left, right, total, shape, transposed):
    """The operands come in their narrow types, so no product is rounded."""
    graph, (rows, depth, columns) = lm.Graph(), shape
    a = graph.input("a", (2, rows, depth), left).to(total)
    b = graph.input("b", (2, columns, depth) if transposed else (2, depth, columns), right)
    sides = a[:, :, None], (b if transposed else b.mT).to(total)[:, None]
    product = (sides[0] * sides[1]).node
    (a.wrap(p.reduce(Op.SUM_REDUCE, product, (3,))) + 1).retrieve("y")
    return graph.program()


def operands(program, rows):
    rng, inputs = np.random.default_rng(rows), {}
    for name, node in program.inputs.items():
        shape = [size if isinstance(size, int) else rows for size in node.shape]
        data = rng.normal(0, 0.5, shape) if node.dtype.is_float else rng.integers(-128, 256, shape)
        inputs[name] = data.astype(node.dtype.numpy)
    return inputs


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("gpu", "left", "right", "total", "instruction"),
    [
        ("h100", "float16", "float16", "float32", "mma_f16"),
        ("h100", "bfloat16", "bfloat16", "float32", "mma_bf16"),
        ("h100", "int8", "int8", "int32", "mma_i8_i8"),
        ("h100", "uint8", "int8", "int32", "mma_u8_i8"),
        ("h100", "float32", "float32", "float32", None),
        ("a10g", "float64", "float64", "float64", None),
        ("t4", "float16", "float16", "float32", "mma_f16"),
        ("t4", "int8", "uint8", "int32", "mma_i8_u8"),
        ("t4", "bfloat16", "bfloat16", "float32", None),
    ],
)
def test_a_product_passes_through_panels(gpu, left, right, total, instruction, seed, tmp_path):
    shape = [("rows", 208, 72), (70, 45, 37), ("rows", "rows", 48), (33, 64, "rows")][seed % 4]
    program = matmul(left, right, total, shape, transposed=seed % 3 != 1)
    built = build(program, tmp_path, seed, gpu=gpu, sizes={"rows": 100}, pin=pinned(panels=1))
    swapped = "mma_" + "_".join(instruction.split("_")[:0:-1]) if instruction else "multiply<"
    assert swapped in text(built) or instruction in text(built)
    assert ("mma_" in text(built)) == bool(instruction)
    if seed == 0:
        assert ("copy_async(" in text(built)) == (gpu != "t4")
    assert_matches_interpreter(built, program, [operands(program, n) for n in (0, 1, 83)])


def test_tf32_is_used_only_where_it_is_allowed_and_rounds_to_nearest(tmp_path):
    program = matmul("float32", "float32", "float32", (40, 512, 24), transposed=True)
    inputs = {name: np.abs(x) for name, x in operands(program, 1).items()}
    built = build(program, tmp_path, 0, tf32=True, pin=pinned(panels=1))
    errors = built.load().run(inputs).outputs["y"] / interpreter.run(program, inputs)["y"] - 1
    # Cutting the low bits off would make every such sum about 7e-4 too small.
    assert 1e-6 < np.abs(errors).max() < 2e-4


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", only(["q8", "q4k"], of=test_steps.KINDS))
@pytest.mark.parametrize("fast", [False, True], ids=["exact", "fast"])
def test_a_quantised_weight_is_multiplied_as_it_is_stored(kind, fast, seed, tmp_path):
    (program, weight), gpu = test_steps.product(kind), "t4" if seed % 4 == 3 else "h100"
    calls = [{"x": graphs.normal(rows, 512)} for rows in (1, 19)]
    if fast:
        words, exact = gpu_machine(GPUS[gpu].capability).words, interpreter.run(program, calls[1])
        program, _ = choose_formats(program, words, calls[1:], [exact])
    built = build(program, tmp_path, seed, gpu=gpu, pin=pinned(panels=seed % 2))
    assert ("mma_" in text(built)) == (fast and seed % 2 == 1)
    assert_matches_interpreter(built, program, calls)
    stored = sum(array.nbytes for array in weight.arrays)
    assert (tmp_path / "weights.bin").stat().st_size < 1.05 * stored


@pytest.mark.parametrize("mask", only(["plain", "window", "alibi"], of=graphs.MASKS))
@pytest.mark.parametrize("seed", SEEDS[1:])
def test_attention_is_one_kernel_in_one_pass(mask, seed, tmp_path):
    program = graphs.attention(mask)
    built = build(program, tmp_path, seed * 100 + len(mask), sizes={"length": 128})
    (kernel,) = built.plan.kernels
    assert kernel.stream is not None
    assert_matches_interpreter(built, program, map(graphs.attention_inputs, (1, 17, 130)))


@pytest.mark.parametrize("seed", [pytest.param(0, marks=pytest.mark.long), *SEEDS[1:]])
@pytest.mark.parametrize("decoding", [False, True], ids=["prompts", "decoding"])
def test_attention_reads_pages_and_decoding_splits_them_among_blocks(decoding, seed, tmp_path):
    program = test_steps.attention(45 if seed % 2 else None, 4, 1 + seed % 2)
    sizes = program.paging.sizes(2, 1 if decoding else 32, 256)
    built = build(program, tmp_path, seed, sizes=sizes, pin=pinned(parts=4 if decoding else 1))
    assert ("last_to_arrive(" in text(built)) == decoding
    assert_matches_interpreter(built, program, test_steps.conversation())


def test_a_nan_reaches_neither_a_neighbour_nor_the_next_owner_of_its_page(tmp_path):
    program, clean = test_steps.attention(), ([1, 2, 3], 3, [0])
    model = build(program, tmp_path, None).load()
    expected = interpreter.run(program, step(clean))["logits"][0]
    beside = model.run(step(([49] * 20, 20, [1]), clean, ([49] * 20, 20, [2]))).outputs["logits"]
    after = model.run(step(([1, 2, 3], 3, [1]))).outputs["logits"]
    assert np.isnan(beside[0]).all()
    np.testing.assert_allclose([beside[1], after[0]], [expected] * 2, atol=1e-5)


def test_a_split_sum_is_right_for_few_tiles_and_for_more_than_can_be_counted(tmp_path):
    graph = lm.Graph()
    graph.input("x", ("rows", "length")).sum(1).retrieve("y")
    program = graph.program()
    pin = pinned(parts=2, threads=64)
    built = build(program, tmp_path, 0, sizes={"rows": 1, "length": 64}, pin=pin)
    assert "last_to_arrive(" in text(built)
    shapes = (3, 100), (1030, 20), (2, 0), (1, 5)
    assert_matches_interpreter(built, program, [{"x": graphs.normal(*x)} for x in shapes])


def test_local_tiles_that_shared_memory_cannot_hold_move_to_scratch(tmp_path):
    graph = lm.Graph()
    x = graph.input("x", ("rows", "length")).exp()
    (x / x.sum(1, keepdim=True)).sin().amax(1).retrieve("y")
    program = graph.program()
    built = build(program, tmp_path, 1, sizes={"rows": 64, "length": 64})
    assert any(source.scratch_bytes != 0 for source in built.sources)
    assert_matches_interpreter(built, program, [{"x": graphs.normal(300, 70)}])


def test_a_call_too_large_for_32_bit_indices_is_refused_by_kernels_that_use_them(tmp_path):
    graph = lm.Graph()
    x = graph.input("x", ("length",))
    (x[:, None] * x).flatten()[::3].amax(0).retrieve("y")
    small, large = (
        build(graph.program(), tmp_path / str(n), None, sizes={"length": n}) for n in (64, 50_000)
    )
    assert "typedef i32 Index" in text(small)
    assert "typedef i32 Index" not in text(large)
    with pytest.raises(BadInputError, match="smaller inputs"):
        small.load().run({"x": graphs.normal(50_000)})


def test_the_indices_of_a_local_tile_count_towards_that_limit(tmp_path):
    graph = lm.Graph()
    graph.input("x", ("rows", "columns")).softmax(0).retrieve("y")
    built = build(graph.program(), tmp_path, None, sizes={"rows": 16, "columns": 100_000})
    (source,) = built.sources
    sizes = {"d0": 1 << 27, "d1": 1}
    assert dims.evaluate(source.scratch_bytes, sizes) > 4 << 31
    assert max(dims.evaluate(index, sizes) for index in source.indices) > 1 << 31


@pytest.mark.parametrize("panels", [0, 1])
def test_a_long_float32_sum_keeps_its_digits(panels, tmp_path):
    graph = lm.Graph()
    x = graph.input("x", ("length", 2))
    (x.mT @ x).retrieve("y")
    pin = pinned(panels=panels, parts=1, threads=64)
    model = build(graph.program(), tmp_path, None, sizes={"length": 64}, pin=pin).load()
    y = model.run({"x": np.full((40_000, 2), 0.1, np.float32)}).outputs["y"]
    np.testing.assert_allclose(y, np.full((2, 2), 400), rtol=2e-5)


@pytest.mark.parametrize("dtype", ["float32", "int64", "int16"])
def test_updates_that_meet_in_a_cache_all_count(dtype, tmp_path):
    graph = lm.Graph()
    graph.page()
    blank = np.broadcast_to(np.zeros((), dtype), (4, 3))
    cache, ids = graph.state("cache", blank), graph.inputs["input_ids"]
    updated = cache.index_add(0, graph.inputs["first_pages"], ids[:, None].expand(-1, 3).to(dtype))
    cache.update(updated)
    updated[graph.inputs["wanted"] * 0].float().retrieve("logits")
    built = build(graph.program(), tmp_path, 0)
    assert ("add_atomically" in text(built)) == (dtype != "int16")
    logits = built.load().run(step(([1, 2, 3, 4, 5], 5, [0]))).outputs["logits"]
    assert logits.tolist() == [[15] * 3]


@pytest.mark.parametrize("fixed", [True, pytest.param(False, marks=pytest.mark.long)])
def test_hard_inputs_give_pytorchs_results(fixed, tmp_path):
    graph, inputs = test_numerics.all_rows(fixed)
    results = build(graph.program(), tmp_path, None).load().run(inputs).outputs
    for row in range(len(test_numerics.ROWS)):
        test_numerics.assert_row(results, row)
