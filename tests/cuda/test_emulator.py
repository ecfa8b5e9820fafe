"""The emulator catches what would go wrong on a GPU, and passes what would not."""

import re
import subprocess
import sys

import numpy as np
import pytest

import luminal as lm
from luminal_executors.cuda.driver import NULL
from luminal_executors.errors import DeviceLostError, OutOfMemoryError
from luminal_executors.opening import present_gpu
from tests.cuda.building import build
from tests.cuda.emulator.building import BuildError
from tests.cuda.emulator.driver import EmulatedDriver, MisuseError
from tests.cuda.emulator.probing import run_kernel
from tests.cuda.emulator.standing_in import emulating
from tests.cuda.emulator.translation import TranslationError


def run_matmul(gpu, folder, pattern=None, planted=None):
    """Check a generated, pipelined kernel, after a change to the first match in its text."""
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 64, 256)).astype(np.float16)
    graph = lm.Graph()
    (graph.input("a", a.shape, "float16") @ graph.input("b", b.shape, "float16").T).retrieve("y")

    def pin(space):
        tiles = {knob: 32 for knob in space.knobs if knob.startswith("tile")}
        return {**tiles, "threads": 128, "parts": 1, "panels": 1, "panel bytes": 64, "stages": 2}

    built = build(graph.program(), folder, 0, gpu=gpu, pin=pin)
    if pattern:
        [source] = folder.rglob("*.cu")
        text, count = re.subn(pattern, planted, source.read_text(), count=1)
        assert count == 1
        source.write_text(text)
    np.testing.assert_array_equal(built.load().run({"a": a, "b": b}).outputs["y"], a @ b.T)


@pytest.mark.parametrize("gpu", ["t4", "h100"])
def test_a_generated_kernel_passes_as_it_is(gpu, tmp_path):
    run_matmul(gpu, tmp_path)


BARRIER, POINTER = r"__syncthreads\(\);", r"\bm0 \+ "
PLANTED = {
    "a missing barrier": ("t4", BARRIER, "", "with no barrier between"),
    "a missing barrier after copies": ("h100", BARRIER, "", "race: "),
    "a missing await": ("h100", r"await_copies<0>\(\);", "", "has not awaited"),
    "an await of too few": ("h100", "await_copies<0>", "await_copies<1>", "has not awaited"),
    "an overread": ("t4", POINTER, "m0 + 8 + ", "byte 32768 of argument 2(?s:.*)AddressSanitizer"),
    "a copy's overread": ("h100", POINTER, "m0 + 8 + ", "byte 32768 of argument 2"),
    "a misaligned load": ("t4", POINTER, "m0 + 1 + ", "misaligned address"),
    "a misaligned copy": ("h100", POINTER, "m0 + 1 + ", "misaligned address"),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_a_fault_planted_in_a_generated_kernel_is_caught(fault, tmp_path):
    gpu, pattern, planted, report = PLANTED[fault]
    with pytest.raises(DeviceLostError, match=report):
        run_matmul(gpu, tmp_path, pattern, planted)


PROBE = """#include "kernel.cuh"
extern "C" __global__ void probe(u32 *x, u32 *y) {
    const u32 t = threadIdx.x;
    u32 *shared = (u32 *)shared_memory();
    %s
}
"""


def probe(body, driver=None, blocks=1):
    """What 64 threads leave in `y`, which starts as zeros. `x` counts from 0 to 255."""
    arrays = [np.arange(256, dtype=np.uint32), np.zeros(256, np.uint32)]
    driver = driver or EmulatedDriver()
    return run_kernel(driver, PROBE % body, arrays, "probe", (blocks, 1), 64, 1024)[1]


COPY = "copy_async(shared + 4 * t, x + 4 * t, true); commit_copies();"
FAULTS = {
    "y[t] = shared[193 + t];": "byte 1024 of shared memory",
    "y[t] = shared[(i32)t - 1];": "byte -4 of shared memory",
    "y[t] = x[t + (1u << 28)];": "illegal address",
    "u32 own[4] = {}; y[t] = own[t % 5];": "stack-buffer-overflow",
    "y[t] = x[t] / y[t];": "FPE",
    "y[t] = ((Pack<u32, 4> *)(x + 1))->at[0];": "misaligned address",
    "u32 to[4]; load_matrices(to, shared + 2);": "misaligned address",
    "copy_async(shared + 4 * t, x + 4 * t + 4, true);": "byte 1024 of argument 0",
    "shared[t] = t; from_lane_across(t, 1); y[t] = shared[t ^ 1];": "reads what thread",
    "shared[t] = t; __syncwarp(); y[t] = shared[t ^ 32];": "with no barrier between",
    "y[t] = shared[0]; __syncwarp(); if (t == 5) shared[0] = 1;": "with no barrier between",
    "((u8 *)shared)[t / 2] = t;": "overwrites what thread",
    "y[0] = t;": "overwrites what thread",
    f"{COPY} {COPY.replace('true', 'false')}": "has not awaited",
    f"{COPY} await_copies<1>(); y[t] = shared[4 * t];": "has not awaited",
    f"{COPY} __syncthreads(); await_copies<0>(); y[t] = shared[4 * (t ^ 32)];": "race",
    "if (t >= 32) return; __syncthreads();": "has returned",
    "if (t < 32) __syncthreads(); else __syncthreads();": "waits elsewhere",
    "if (t % 32) from_lane_across(t, 1);": "divergence",
}


@pytest.mark.parametrize(("body", "report"), FAULTS.items())
def test_a_fault_is_reported_with_its_line(body, report):
    with pytest.raises(DeviceLostError, match=report) as raised:
        probe(body)
    assert body in str(raised.value)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("((u8 *)shared)[t] = t; __syncwarp(); y[t] = ((u8 *)shared)[t ^ 1];", np.arange(64) ^ 1),
        ("shared[0] = 7; __syncthreads(); y[t] = shared[0];", 7),
        ("y[t] = shared[t];", 0xFFFFFFFF),
        ("y[t] = from_lane_across((u64)t << 32, 5) >> 32;", np.arange(64) ^ 5),
        ("y[t] = 2 * __syncthreads_or(t == 40) + __syncthreads_and(t != 40);", 2),
        (
            "copy_async(shared + 4 * t, x + 256 * (t % 2) + 4 * t, t % 2 == 0); commit_copies();"
            "commit_copies(); await_copies<1>(); y[t] = shared[4 * t];",
            np.arange(64) * np.tile([4, 0], 32),
        ),
    ],
)
def test_what_cuda_allows_runs_as_it_would(body, expected):
    np.testing.assert_array_equal(probe(body)[:64], expected)


SPLIT = """
    if (t == 63) y[4 + blockIdx.x] = blockIdx.x + 1;
    __threadfence(); /* release */
    __syncthreads();
    const bool last = t == 0 && atomicInc(y, 2) == 2;
    __threadfence(); /* acquire */
    if (__syncthreads_or(last) && t == 9) y[1] = y[4] + y[5] + y[6];
"""


def test_blocks_share_results_only_through_both_fences():
    assert list(probe(SPLIT, blocks=3)[:2]) == [0, 6]
    for fence in ("release", "acquire"):
        with pytest.raises(DeviceLostError, match="reads what block"):
            probe(SPLIT.replace(f"__threadfence(); /* {fence} */", ""), blocks=3)


def test_the_seed_orders_blocks_warps_and_lanes():
    body = "y[1 + atomicAdd(y, 1u)] = 64 * blockIdx.x + t;"
    orders = np.array([probe(body, EmulatedDriver(seed=n), 3)[1:193] for n in (0, *range(8))])
    np.testing.assert_array_equal(orders[0], orders[1])
    assert (np.sort(orders) == np.arange(192)).all()
    first = orders[:, 0]
    assert all(len(set(part)) > 1 for part in (first // 64, first // 32 % 2, first % 32))


@pytest.mark.parametrize(
    ("gpu", "body", "error"),
    [
        ("h100", 'asm("popc.b32 %0, %1;" : "=r"(y[t]) : "r"(t));', BuildError),
        ("t4", 'asm volatile("cp.async.commit_group;");', BuildError),
        ("h100", 'asm("dp4a.s32.s32 %1, %0, %1, %1;" : "+r"(y[t]) : "r"(t));', TranslationError),
        ("h100", 'asm("dp4a.s32.s32 %0, %1, %1, %0;" : "=r"(y[t]) : "r"(t));', TranslationError),
    ],
)
def test_ptx_that_is_unknown_or_ill_formed_is_refused(gpu, body, error):
    with pytest.raises(error, match=r"popc|commit_group|dp4a"):
        probe(body, EmulatedDriver(gpu))


@pytest.mark.parametrize(
    ("body", "kind", "taken", "fewest"),
    [
        ("y[t] = shared[t % 32 * 8];", "shared_load", 8, 1),
        ("y[t] = shared[3];", "shared_load", 1, 1),
        ("u32 to[4]; load_matrices(to, shared + t % 8 * 32);", "shared_load", 32, 4),
        (COPY, "cp_async", 4, 4),
        ("y[t] = x[4 * t];", "device_load", 16, 4),
    ],
)
def test_a_profile_counts_bank_conflicts_and_sectors(body, kind, taken, fewest):
    probe(body, driver := EmulatedDriver(profiled=True))
    [(_, traffic)] = driver.launched
    [row] = (row for row in traffic if row.kind == kind)
    assert (row.requests, row.taken, row.fewest) == (2, 2 * taken, 2 * fewest)


@pytest.fixture
def increment(driver, tmp_path):
    """A kernel that adds 1 to 32 words."""
    source = tmp_path / "probe.cu"
    source.write_text(PROBE % "x[t]++;")
    return driver.load("probe", tmp_path / "probe.cubin", source, 0)


def test_a_graph_runs_only_at_replay_and_shows_only_after_synchronize(driver, increment):
    span, pinned = driver.allocate(128), driver.pin(128)
    start, end = driver.event(), driver.event()

    def enqueue():
        driver.record(start)
        driver.launch(increment, (1, 1), 32, [span, NULL])
        driver.record(end)

    driver.zero(span)
    graph = driver.capture(enqueue)
    driver.replay(graph)
    driver.replay(graph)
    driver.download(pinned, span)
    assert np.isnan(pinned.view(np.float32)).all()
    with pytest.raises(MisuseError, match="Synchronize"):
        driver.elapsed_ns(start, end)
    driver.synchronize()
    assert (pinned.view(np.uint32) == 2).all()
    assert driver.elapsed_ns(start, end) > 0

    driver.free(span)
    driver.replay(graph)
    with pytest.raises(MisuseError, match="freed"):
        driver.synchronize()


def test_running_into_the_next_argument_of_an_arena_is_a_sticky_error(driver, increment):
    arena = driver.allocate(128)
    driver.launch(increment, (1, 1), 32, [arena.part(0, 64), arena.part(64, 64)])
    for call in (driver.synchronize, driver.event):
        with pytest.raises(DeviceLostError, match="of argument 0, which has 64"):
            call()


def test_a_read_only_argument_may_not_be_written_through_another(driver, tmp_path):
    source = tmp_path / "probe.cu"
    text = PROBE.replace("u32 *x", "const u32 *__restrict__ x")
    source.write_text(text % "y[t] = t; __syncthreads(); y[32 + t] = x[t];")
    span = driver.allocate(256)
    driver.launch(driver.load("probe", None, source, 0), (1, 1), 32, [span, span])
    with pytest.raises(DeviceLostError, match="stale read"):
        driver.synchronize()


def test_the_driver_refuses_what_cuda_would(driver, increment, tmp_path):
    span, pinned = driver.allocate(128), driver.pin(128)

    def run(*launch):
        driver.launch(increment, *launch)
        driver.synchronize()

    misuses = {
        "No allocate in a capture": lambda: driver.capture(lambda: driver.allocate(1)),
        "No synchronize in a capture": lambda: driver.capture(driver.synchronize),
        "No block has 2048": lambda: run((1, 1), 2048, [span, NULL]),
        "No grid": lambda: run((0, 1), 32, [span, NULL]),
        "2 pointers": lambda: run((1, 1), 32, [span]),
        "too much shared": lambda: driver.load("probe", None, tmp_path / "probe.cu", 228 << 10),
        "what `pin` gave": lambda: driver.upload(span, pinned.copy()),
        "not within": lambda: driver.zero(span._replace(nbytes=129)),
        "changed": lambda: (driver.upload(span, pinned), pinned.fill(1), driver.synchronize()),
    }
    for rule, misuse in misuses.items():
        with pytest.raises(MisuseError, match=rule):
            misuse()


def test_memory_runs_out_and_comes_back():
    driver = EmulatedDriver(memory_bytes=1 << 20)
    for _ in range(80):
        span = driver.allocate(1 << 20)
        with pytest.raises(OutOfMemoryError):
            driver.allocate(1)
        driver.free(span)


def test_this_process_and_its_children_find_the_emulated_gpu(tmp_path):
    ask = "from luminal_executors.opening import present_gpu; print(present_gpu().name)"
    with emulating("l40s"):
        assert present_gpu().name == "l40s"
        assert subprocess.check_output([sys.executable, "-P", "-c", ask], cwd=tmp_path) == b"l40s\n"
