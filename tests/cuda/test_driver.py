"""Each call of the thin CuPy layer, against the installed CuPy and NVIDIA's own headers."""

import ast
import ctypes
import gc
import inspect
import re
import subprocess
import sys
import weakref
from importlib.metadata import files
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from cupy import cuda
from cupy_backends.cuda.api import runtime as compiled_runtime

from luminal_compiler.cuda import toolchain
from luminal_executors import (
    ArtifactError,
    DeviceLostError,
    ExecutorError,
    NoDeviceError,
    OutOfMemoryError,
    present_gpu,
)
from luminal_executors.cuda import cupy_driver, layout, sampling
from luminal_executors.cuda.driver import NULL, Driver, Identity, Span, connect
from tests.cuda.cupy_double import Cupy
from tests.cuda.emulator.probing import run_kernel

PROPERTIES = {"name": b"Tesla T4", "major": 7, "minor": 5, "totalGlobalMem": 16 << 30}
SPAN = Span(1 << 46, 24)


def header(name):
    (path,) = (file.locate() for file in files("nvidia-cuda-runtime") if file.name == name)
    return path.read_text()


def documentation(name, function):
    """NVIDIA's comment on a function, and its parameters."""
    comment, rest = re.split(rf"\*/\n[^\n/]*\b{function}\(", header(name), maxsplit=1)
    return " ".join(comment.rpartition("/**")[2].replace("*", "").split()), rest.partition(")")[0]


def fails(status):
    return Mock(side_effect=cuda.runtime.CUDARuntimeError(status))


@pytest.fixture
def libcuda(monkeypatch):
    library = SimpleNamespace(cuEventRecordWithFlags=Mock(return_value=0))
    monkeypatch.setattr(ctypes, "CDLL", {"libcuda.so.1": library}.__getitem__)
    return library


@pytest.fixture
def cupy(monkeypatch, libcuda):
    double = Cupy(
        getDeviceProperties=lambda device: PROPERTIES,
        get_function=lambda name: double.instance(cuda.Function),
        end_capture=lambda: double.instance(cuda.Graph),
    )
    monkeypatch.setitem(sys.modules, "cupy", double)
    return double


@pytest.fixture
def thin(cupy):
    """The driver, with its stream made and no call noted yet."""
    driver = connect()
    driver.stream = driver._stream.ptr
    cupy.calls.clear()
    return driver


@pytest.fixture
def cubin(tmp_path):
    (tmp_path / "k.cubin").write_bytes(b"code")
    return tmp_path / "k.cubin"


def test_connecting_only_reads_the_first_gpus_properties(cupy):
    assert connect().identity == Identity("Tesla T4", 75, 16 << 30)
    assert cupy.calls == [("getDeviceProperties", {"device": 0})]
    code, fields = Path(compiled_runtime.__file__).read_bytes(), header("driver_types.h")
    assert b"totalGlobalMem" in code
    assert all(re.search(rf"\s{key}(\[256\])?; +/\*\*<", fields) for key in PROPERTIES)


def test_all_work_is_on_one_stream_that_does_not_wait_for_the_default(cupy):
    driver = connect()
    driver.synchronize()
    driver.synchronize()
    assert cupy.calls[1:] == [("Stream", {"non_blocking": True}), *[("synchronize", {})] * 2]


def test_memory_comes_straight_from_the_runtime(thin, cupy):
    cupy.answers |= {"malloc": lambda size: SPAN.address, "memGetInfo": lambda: (5, 9)}
    assert (thin.allocate(24), thin.free_bytes()) == (SPAN, 5)
    thin.zero(SPAN)
    thin.free(SPAN)
    assert cupy.calls[2:] == [
        ("memsetAsync", {"ptr": SPAN.address, "value": 0, "size": 24, "stream": thin.stream}),
        ("free", {"ptr": SPAN.address}),
    ]
    assert documentation("cuda_runtime_api.h", "cudaMemGetInfo")[1].startswith("size_t *free,")


def test_copies_go_the_right_way(thin, cupy):
    pinned = np.empty(40, np.uint8)[16:]
    thin.upload(SPAN, pinned)
    thin.download(pinned, SPAN)
    host, rest = pinned.ctypes.data, {"size": 24, "stream": thin.stream}
    up, down = (
        int(re.search(rf"cudaMemcpy{way} += +(\d)", header("driver_types.h"))[1])
        for way in ("HostToDevice", "DeviceToHost")
    )
    assert cupy.calls == [
        ("memcpyAsync", {"dst": SPAN.address, "src": host, "kind": up} | rest),
        ("memcpyAsync", {"dst": host, "src": SPAN.address, "kind": down} | rest),
    ]


def test_pinned_memory_is_writable_and_lasts_as_long_as_any_view_of_it(thin, cupy):
    class Owner:
        def __init__(self, size):
            self.bytes = np.zeros(size, np.uint8)
            self.ptr, self.size = self.bytes.ctypes.data, size

    cupy.answers["PinnedMemory"] = Owner
    cupy.answers["PinnedMemoryPointer"] = lambda mem, offset: cuda.PinnedMemoryPointer(mem, offset)
    view = thin.pin(6)[4:]
    owner = weakref.ref(cupy.calls.pop()[1]["mem"])
    view[:] = 200
    gc.collect()
    assert owner().bytes.tolist() == [0, 0, 0, 0, 200, 200]
    del view
    assert owner() is None


@pytest.mark.parametrize(("shared_bytes", "asked"), [(49152, False), (49153, True)])
def test_more_than_48_kib_of_shared_memory_is_asked_for(thin, cupy, cubin, shared_bytes, asked):
    kernel = thin.load("k", cubin, None, shared_bytes)
    number = re.search(r"ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = (\d+)", header("cuda.h"))[1]
    attribute = {"f": kernel.function.ptr, "attribute": int(number), "value": shared_bytes}
    assert cupy.calls == [
        ("setDevice", {"device": 0}),
        ("Module", {}),
        ("load", {"cubin": b"code"}),
        ("get_function", {"name": "k"}),
        *[("funcSetAttribute", attribute)] * asked,
    ]
    comment, _ = documentation("cuda_runtime_api.h", "cudaSetDevice")
    assert "bind the primary context of the specified device to the calling thread" in comment


def test_a_launch_passes_a_pointer_to_each_address(thin, cupy, cubin):
    def read(kernel_params, **_):
        pointers = (ctypes.c_void_p * 3).from_address(kernel_params)
        passed.extend(ctypes.c_uint64.from_address(pointer).value for pointer in pointers)

    passed, cupy.answers["launchKernel"] = [], read
    kernel = thin.load("k", cubin, None, 512)
    thin.launch(kernel, (7, 3), 64, [SPAN, NULL, Span(256, 1)])
    (before, _), (_, given) = cupy.calls[-2:]
    assert (before, passed) == ("setDevice", [SPAN.address, 0, 256])
    assert [given[f"{x}_dim_{y}"] for x in ("grid", "block") for y in "xyz"] == [7, 3, 1, 64, 1, 1]
    rest = [given[name] for name in ("f", "shared_mem_bytes", "stream", "extra")]
    assert rest == [kernel.function.ptr, 512, thin.stream, 0]


def test_a_graph_is_captured_and_replayed_on_that_stream(thin, cupy):
    thin.replay(thin.capture(lambda: thin.zero(SPAN)))
    names = ["setDevice", "begin_capture", "memsetAsync", "end_capture", "launch"]
    assert [name for name, _ in cupy.calls] == names
    assert cupy.calls[1][1] == {"mode": cuda.runtime.streamCaptureModeRelaxed}
    assert cupy.calls[-1][1]["stream"].ptr == thin.stream
    assert "Returns:\n    cupy.cuda.Graph" in cuda.Stream.end_capture.__doc__


def test_a_capture_that_fails_is_ended_and_its_own_error_is_raised(thin, cupy):
    cupy.answers |= {"memsetAsync": fails(2), "end_capture": fails(901)}
    with pytest.raises(OutOfMemoryError):
        thin.capture(lambda: thin.zero(SPAN))
    assert cupy.calls[-1][0] == "end_capture"


def test_events_are_nodes_of_the_graph_and_tell_milliseconds(thin, cupy, libcuda):
    cupy.answers["get_elapsed_time"] = lambda start_event, end_event: 0.25
    start, end = thin.event(), thin.event()
    thin.record(end)
    assert thin.elapsed_ns(start, end) == 250_000
    assert cupy.calls == [
        *[("Event", {})] * 2,
        ("check_status", {"status": 0}),
        ("get_elapsed_time", {"start_event": start, "end_event": end}),
    ]
    assert "in milliseconds" in cuda.get_elapsed_time.__doc__
    assert inspect.signature(cuda.Event).parameters["disable_timing"].default is False

    comment, parameters = documentation("cuda.h", "cuEventRecordWithFlags")
    flag = int(re.search(r"CU_EVENT_RECORD_EXTERNAL += (\w+)", header("cuda.h"))[1], 16)
    assert parameters == "CUevent hEvent, CUstream hStream, unsigned int flags"
    assert "EXTERNAL: Event is captured in the graph as an external event node" in comment
    record = libcuda.cuEventRecordWithFlags
    record.assert_called_once_with(end.ptr, thin.stream, flag)
    assert record.argtypes == (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint)


def test_these_tests_leave_out_no_method_of_the_protocol_and_no_call_of_cupy():
    tests = Path(__file__).read_text()
    methods = [name for name in vars(Driver) if not name.startswith("_")]
    assert all(re.search(rf"(thin|driver|connect\(\))\.{name}\b", tests) for name in methods)
    calls = (x for x in ast.walk(ast.parse(inspect.getsource(cupy_driver))) if type(x) is ast.Call)
    owners = r"(?:self\._(?:cuda|runtime|driver|stream)|module|graph)\.(\w+)"
    used = {found[1] for x in calls if (found := re.fullmatch(owners, ast.unparse(x.func)))}
    assert len(used) > 20 and not {name for name in used if f'"{name}"' not in tests}


def test_the_double_refuses_what_the_installed_cupy_would(cupy):
    for mistake, error in (
        (lambda: cupy.cuda.Stream(nonblocking=True), TypeError),
        (lambda: cupy.cuda.Stream().begin_capture(kind=2), TypeError),
        (lambda: cupy.cuda.runtime.memsetAsync(1, 0, 8), TypeError),
        (lambda: cupy.cuda.runtime.free(SPAN), AssertionError),
        (lambda: cupy.cuda.Module().unload(), AttributeError),
    ):
        with pytest.raises(error):
            mistake()


@pytest.mark.parametrize("name", ["cuda.h", "driver_types.h"])
def test_every_error_that_nvidia_calls_fatal_loses_the_device(thin, cupy, name):
    errors = re.findall(r"/\*\*([^/]*)\*/\s*(?:CUDA_ERROR_|cudaError)\w+ += +(\d+)", header(name))
    fatal = [int(number) for comment, number in errors if "relaunched" in comment]
    assert len(fatal) > 10
    for status in fatal:
        cupy.answers["memsetAsync"] = fails(status)
        with pytest.raises(DeviceLostError, match="new process"):
            thin.zero(SPAN)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("OUT_OF_MEMORY", OutOfMemoryError),
        ("INVALID_IMAGE", ArtifactError),
        ("NO_BINARY_FOR_GPU", ArtifactError),
        ("NOT_FOUND", ArtifactError),
        ("ECC_UNCORRECTABLE", DeviceLostError),
        ("INVALID_VALUE", ExecutorError),
    ],
)
def test_other_errors_are_told_apart(thin, cupy, cubin, name, kind):
    # Its constructor needs NVIDIA's driver, for the text.
    error = cuda.driver.CUDADriverError.__new__(cuda.driver.CUDADriverError)
    error.status = int(re.search(rf"CUDA_ERROR_{name} += (\d+)", header("cuda.h"))[1])
    cupy.answers["load"] = Mock(side_effect=error)
    with pytest.raises(ExecutorError) as raised:
        thin.load("k", cubin, None, 0)
    assert raised.type is kind


def test_work_that_fails_halfway_loses_the_device_whatever_the_error(thin, cupy):
    cupy.answers["synchronize"] = fails(1)
    with pytest.raises(DeviceLostError, match="cudaErrorInvalidValue"):
        thin.synchronize()


@pytest.mark.parametrize(
    ("missing", "advice"), [("driver", "580"), ("gpu", "nvidia-smi"), ("cupy", r"cloud\[cuda\]")]
)
def test_whatever_is_missing_is_named(cupy, monkeypatch, missing, advice):
    cupy.answers["getDeviceProperties"] = fails(100)
    if missing == "driver":
        monkeypatch.setattr(ctypes, "CDLL", Mock(side_effect=OSError("no such file")))
    if missing == "cupy":
        monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(NoDeviceError, match=advice):
        connect()
    assert present_gpu() is None


def test_the_executors_import_nothing_but_numpy():
    program = """
import pkgutil, sys, numpy
before = set(sys.modules)
import luminal_executors as top
for module in pkgutil.walk_packages(top.__path__, "luminal_executors."):
    __import__(module.name)
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    found = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert set(found.stdout.split()) - {b"numpy"} == {b"luminal_executors"}


def test_the_host_lays_out_a_call_as_kernels_do(driver):
    text = """#include "call.cuh"
extern "C" __global__ void probe(i64 *out) {
    out[0] = __builtin_offsetof(Call, faulted), out[1] = __builtin_offsetof(Call, sizes);
    out[2] = sizeof(Call);
}"""
    (found,) = run_kernel(driver, text, [np.zeros(3, np.int64)])
    sizes = layout.FAULT_OFFSET + layout.FAULT_BYTES
    assert found.tolist() == [layout.FAULT_OFFSET, sizes, layout.CALL_BYTES]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_100"])
def test_the_sampler_builds_with_no_spills(architecture):
    cubin = toolchain.start(sampling.SOURCE.read_text(), architecture).result()
    assert cubin.spilled_bytes == cubin.stack_bytes == 0
