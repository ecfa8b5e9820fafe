"""Compiles the emulator's process and each kernel once, and keeps them by a hash of their text."""

import hashlib
import os
import re
import subprocess
import threading
from functools import cache
from pathlib import Path

from filelock import FileLock

import luminal_compiler
from tests.cuda.emulator import translation

NATIVE = Path(__file__).parent / "native"
RUNTIME = Path(luminal_compiler.__file__).parent / "cuda" / "runtime"
CACHE = Path(__file__).parents[3] / "build" / "emulator"

COMMON = ("-std=c++17", "-march=x86-64-v3", "-fwrapv", "-ffp-contract=off", "-fno-strict-aliasing")
SERVER = (*COMMON, "-O2", "-fno-omit-frame-pointer", "-U_FORTIFY_SOURCE", "-rdynamic")
KERNEL = (
    *COMMON,
    *("-O0", "-g1", "-pipe", "-shared", "-fPIC", "-nostdlib", "-fno-exceptions", "-w"),
    *("-fno-stack-protector", "-fno-semantic-interposition", "-fno-threadsafe-statics"),
    *(
        "-fsanitize=address,alignment",
        "-fno-sanitize-recover",
        "-fno-sanitize-address-use-after-scope",
    ),
    # Each access is a call, which compiles sooner and lets the emulator look for races.
    "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-use-after-return=0",
)
INCLUDE = re.compile(r'^\s*#\s*include "(.+)"', re.MULTILINE)


class BuildError(Exception):
    pass


def server():
    path = _place("server")
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            _build(path, *SERVER, *NATIVE.glob("*.cpp"), *NATIVE.glob("*.S"), "-lasan")
    return path


def library(source, capability):
    """The kernels of a `.cu` file. Its headers are those beside it, or else the product's."""
    text = source.read_text()
    folders = (source.parent, RUNTIME)
    path = _place(f"{source.stem}-sm_{capability}", text, *_headers(text, folders).values())
    path = path.with_suffix(".so")
    if not path.exists():
        # Reports quote this copy, which outlives the test's own folder.
        copy = path.with_suffix(".cu")
        _write(copy, text)
        arch = f"-D__CUDA_ARCH__={capability}0"
        expanded = _gxx(
            "-E", "-xc++", "-undef", "-nostdinc", arch, *(f"-I{folder}" for folder in folders), copy
        )
        _write(path.with_suffix(".ii"), expanded)
        translated = translation.translate(expanded)
        _build(path, *KERNEL, arch, "-include", NATIVE / "cuda.h", "-xc++", "-", text=translated)
    return path


def signature(library, name):
    """How many pointers a kernel takes, and the most threads that it allows."""
    expanded = library.with_suffix(".ii").read_text()
    if not (found := re.search(rf"__global__([^;{{]*)\b{name}\s*\(([^;{{]*)", expanded)):
        raise BuildError(f"{library.with_suffix('.cu')} has no kernel {name}.")
    bound = re.search(r"__launch_bounds__\((\d+)[,)]", found[1])
    return found[2].count("*"), int(bound[1]) if bound else 1024


def _headers(text, folders, found=None):
    found = {} if found is None else found
    for name in INCLUDE.findall(text):
        path = next((folder / name for folder in folders if (folder / name).exists()), None)
        if path and name not in found:
            found[name] = path.read_text()
            _headers(found[name], folders, found)
    return found


@cache
def _own_text():
    files = (*sorted(NATIVE.iterdir()), Path(__file__), Path(translation.__file__))
    return "".join([_gxx("--version"), *(path.read_text() for path in files)])


def _place(name, *texts):
    CACHE.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256("\0".join([_own_text(), *texts]).encode()).hexdigest()
    return CACHE / f"{name.replace('.', '_')}-{digest[:16]}"


def _draft(path):
    return path.with_name(f"{path.name}.{os.getpid()}.{threading.get_ident()}")


def _write(path, text):
    _draft(path).write_text(text)
    _draft(path).replace(path)


def _build(path, *arguments, text=None):
    _gxx(*arguments, "-o", _draft(path), text=text)
    _draft(path).replace(path)


def _gxx(*arguments, text=None):
    done = subprocess.run(["g++", *arguments], input=text, capture_output=True, text=True)
    if done.returncode:
        raise BuildError(done.stderr[:4000])
    return done.stdout
