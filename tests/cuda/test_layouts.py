"""The product's PTX, as emulated, agrees with CUTLASS's fragment layouts and with NumPy."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from tensor_layouts import atoms_nv, size

from tests.cuda.emulator.driver import EmulatedDriver
from tests.cuda.emulator.probing import run_kernel

LANES = 32
MMA = """
#include "turing.cuh"
extern "C" __global__ void probe(const u32 (*a)[%(a)d], const u32 (*b)[%(b)d],
                                 %(sum)s (*c)[%(c)d]) {
    const auto &x = a[threadIdx.x];
    const auto &y = b[threadIdx.x];
    auto &sum = c[threadIdx.x];
    %(call)s;
}
"""
BYTES = {"i8": np.int8, "u8": np.uint8}
PAIRS = [(a, b) for a in BYTES for b in BYTES]
# The GPU, the call, the atom of CUTLASS, and the types of the two operands.
PRODUCTS = [
    *(
        (gpu, "mma_f16(sum, x, y)", "SM80_16x8x16_F32F16F16F32_TN", np.float16, np.float16)
        for gpu in ("t4", "a100")
    ),
    ("a100", "mma_bf16(sum, x, y)", "SM80_16x8x16_F32BF16BF16F32_TN", bfloat16, bfloat16),
    ("a100", "mma_tf32(sum, x, y)", "SM80_16x8x8_F32TF32TF32F32_TN", np.float32, np.float32),
    *(
        (gpu, f"mma_{a}_{b}(sum, x, y)", "SM80_16x8x32_S32S8S8S32_TN", BYTES[a], BYTES[b])
        for gpu in ("t4", "a100")
        for a, b in PAIRS
    ),
    ("t4", "mma_run_f16(sum, x[0], x[1], y[0])", "SM75_16x8x8_F32F16F16F32_TN", *[np.float16] * 2),
    ("t4", "mma_run_i8_i8(sum[0], sum[1], *x, *y)", "SM75_8x8x16_S32S8S8S32_TN", np.int8, np.int8),
]


def places(layout):
    """For each lane and each of its values, where that lies in the whole."""
    return np.array([layout(i) for i in range(size(layout))]).reshape(-1, LANES).T


def fragments(matrix, layout):
    return matrix.ravel("F")[places(layout)]


def multiply(gpu, call, atom, a, b, c):
    """The lanes' sums, when they are given the matrices as the atom lays them out."""
    operands = [fragments(a, atom.a_layout), fragments(b, atom.b_layout)]
    operands.append(fragments(c, atom.c_layout))
    words = {name: x[0].nbytes // 4 for name, x in zip("abc", operands, strict=True)}
    text = MMA % {**words, "sum": "f32" if c.dtype == np.float32 else "i32", "call": call}
    return run_kernel(EmulatedDriver(gpu), text, operands)[2]


@pytest.mark.parametrize(("gpu", "call", "atom", "a_type", "b_type"), PRODUCTS)
def test_fragments_laid_out_as_in_cutlass_give_the_matrix_product(gpu, call, atom, a_type, b_type):
    atom, random = getattr(atoms_nv, atom), np.random.default_rng(0)
    m, n, k = atom.shape_mnk
    a = random.integers(-128, 128, (m, k)).astype(a_type)
    b = random.integers(-128, 128, (n, k)).astype(b_type)
    c = random.integers(-999, 999, (m, n)).astype(np.int32 if a.itemsize == 1 else np.float32)
    expected = c + a.astype(np.float64) @ b.astype(np.float64).T
    sums = multiply(gpu, call, atom, a, b, c)
    np.testing.assert_array_equal(sums, fragments(expected, atom.c_layout))


def test_a_tf32_product_drops_the_low_bits_of_its_operands():
    a, b = np.full((16, 8), 1 + 2**-10 + 2**-11, np.float32), np.eye(8, dtype=np.float32)
    atom = atoms_nv.SM80_16x8x8_F32TF32TF32F32_TN
    sums = multiply("a100", "mma_tf32(sum, x, y)", atom, a, b, np.zeros_like(a))
    assert (sums == 1 + 2**-10).all()


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("function", ["load_matrices", "load_transposed"])
def test_loaded_matrices_are_laid_out_as_in_cutlass(function, count, driver):
    text = f"""
    #include "ptx.cuh"
    extern "C" __global__ void probe(const u32 *words, const u32 *rows, u32 (*to)[{count}]) {{
        u32 *shared = (u32 *)shared_memory();
        for (int i = threadIdx.x; i < 128; i += 32) shared[i] = words[i];
        __syncthreads();
        {function}(to[threadIdx.x], shared + 4 * rows[threadIdx.x]);
    }}
    """
    name = f"U32x{count}_LDSM_N" if function == "load_matrices" else f"U16x{2 * count}_LDSM_T"
    atom, random = getattr(atoms_nv, f"SM75_{name}"), np.random.default_rng(0)
    words = random.integers(0, 1 << 32, (LANES, 4), np.uint32)
    rows = random.permutation(LANES).astype(np.uint32)
    bits = np.empty(count * 1024, np.uint8)
    naming = slice(8 * count)
    given = np.unpackbits(words[rows].view(np.uint8), axis=1, bitorder="little")
    bits[places(atom.src_layout_bits)[naming]] = given[naming]
    expected = np.packbits(bits[places(atom.dst_layout_bits)], axis=1, bitorder="little")
    arrays = [words, rows, np.zeros((LANES, count), np.uint32)]
    loaded = run_kernel(driver, text, arrays, shared_bytes=512)[2]
    np.testing.assert_array_equal(loaded.view(np.uint8), expected)


def elementwise(gpu, expression, result_type, *arrays):
    types = {"float32": "f32", "uint32": "u32", "int32": "i32", "uint16": "u16"}
    arrays = [np.zeros(len(arrays[0]), result_type), *arrays]
    pointers = ", ".join(
        f"{types[x.dtype.name]} *{name}" for name, x in zip("yabc", arrays, strict=False)
    )
    text = f"""
    #include "turing.cuh"
    extern "C" __global__ void probe({pointers}) {{
        for (int i = threadIdx.x; i < {len(arrays[0])}; i += 32) y[i] = {expression};
    }}
    """
    return run_kernel(EmulatedDriver(gpu), text, arrays)[0]


@pytest.fixture(scope="module")
def floats():
    """Every sign, exponent and leading 11 bits, which has all ties, and each one's neighbours."""
    bits = np.arange(1 << 20, dtype=np.uint32) << 12
    return np.concatenate([bits - 1, bits, bits + 1]).view(np.float32)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("gpu", "name", "dtype"),
    [("a100", "f16", np.float16), ("a100", "bf16", bfloat16), ("t4", "bf16", bfloat16)],
)
def test_narrowing_rounds_to_nearest_even(gpu, name, dtype, floats):
    narrow = elementwise(gpu, f"narrow_{name}(a[i])", np.uint16, floats).view(dtype)
    np.testing.assert_array_equal(narrow.astype("f4"), floats.astype(dtype).astype("f4"))


def test_widening_is_exact():
    bits = np.arange(1 << 16, dtype=np.uint16)
    wide = elementwise("t4", "widen_f16(a[i])", np.float32, bits)
    np.testing.assert_array_equal(wide, bits.view(np.float16).astype(np.float32))


def test_tf32_rounds_ties_away_from_zero():
    steps = np.float32([0.25, 0.5, 0.75, 1.5]) * 2**-10
    rounded = elementwise("a100", "round_tf32(a[i])", np.uint32, -1 - steps).view(np.float32)
    np.testing.assert_array_equal(rounded, -1 - np.float32([0, 1, 1, 2]) * 2**-10)


@pytest.mark.parametrize(("name", "a_type"), [("dot_signed", np.int8), ("dot_int7", np.uint8)])
def test_a_dot_of_bytes_minds_their_signs(name, a_type):
    a, b, c = np.random.default_rng(0).integers(0, 1 << 32, (3, 64), np.uint32)
    c = (c >> 8).astype(np.int32)
    products = a.view(a_type).astype(np.int32) * b.view(np.int8)
    sums = elementwise("t4", f"{name}(a[i], b[i], c[i])", np.int32, a, b, c)
    np.testing.assert_array_equal(sums, c + products.reshape(-1, 4).sum(1))
