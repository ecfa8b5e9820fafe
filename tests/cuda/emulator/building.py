"""Compiles the emulator's process and each kernel once, and keeps them by a hash of their text."""

import hashlib
import os
import re
import subprocess
import threading
from collections import defaultdict
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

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
    *("-fsanitize=address,alignment", "-fno-sanitize-recover"),
    *("-fno-sanitize-address-use-after-scope", "--param=asan-use-after-return=0"),
    # Each access is a call, which compiles sooner and lets the emulator look for races.
    "--param=asan-instrumentation-with-call-threshold=0",
)
GENERATED = re.compile(r"[a-z]+_[0-9a-f]{16}-")


class BuildError(Exception):
    pass


class Signature(NamedTuple):
    read_only: list[bool]
    """For each pointer, whether the GPU may read it through a cache that writes do not update."""
    most_threads: int


def server():
    path = CACHE / f"server-{_digest()}"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            with _whole(path) as draft:
                _gxx(*SERVER, *NATIVE.glob("*.cpp"), *NATIVE.glob("*.S"), "-lasan", "-o", draft)
    return path


def stage(source, capability):
    """A lasting copy of a `.cu` file, among the headers beside it or else the product's."""
    found = {x.name: x for folder in (RUNTIME, source.parent) for x in folder.glob("*.cuh")}
    headers = {name: found[name].read_text() for name in sorted(found)}
    folder = CACHE / f"sm_{capability}-{_digest(repr(headers))}"
    text = source.read_text()
    copy = folder / f"{source.stem}-{_digest(text)}.cu"
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in {**headers, copy.name: text}.items():
        if not (folder / name).exists():
            with _whole(folder / name) as draft:
                draft.write_text(content)
    return copy


def library(copy):
    return copy.with_suffix(".so")


def build(copies, capability):
    """Generated files each define one name, so they can share a unit, which halves the time."""
    units = defaultdict(list)
    for copy in sorted(copies):
        if not library(copy).exists():
            units[copy.parent if GENERATED.match(copy.name) else copy].append(copy)
    for unit in units.values():
        _build_unit(unit, f"-D__CUDA_ARCH__={capability}0")


@cache
def signature(copy, name):
    expanded = copy.with_suffix(".ii").read_text()
    if not (found := re.search(rf"__global__([^;{{]*)\b{name}\s*\(([^;{{]*)", expanded)):
        raise BuildError(f"{copy} has no kernel {name}.")
    pointers = re.findall(r"([^,]*)\*([^,]*)", found[2])
    read_only = ["const " in kind and "__restrict__" in rest for kind, rest in pointers]
    bound = re.search(r"__launch_bounds__\((\d+)[,)]", found[1])
    return Signature(read_only, int(bound[1]) if bound else 1024)


def _build_unit(copies, architecture):
    unit = "".join(f'#include "{copy}"\n' for copy in copies)
    expanded = _gxx("-E", "-undef", "-nostdinc", architecture, "-xc++", "-", text=unit)
    first, *others = copies
    for copy in copies:
        with _whole(copy.with_suffix(".ii")) as draft:
            draft.write_text(expanded)
    with _whole(library(first)) as draft:
        options = (*KERNEL, architecture, "-include", NATIVE / "cuda.h", "-o", draft)
        _gxx(*options, "-xc++", "-", text=translation.translate(expanded))
        for copy in others:
            with _whole(library(copy)) as link:
                link.hardlink_to(draft)


@cache
def _own_text():
    files = (*sorted(NATIVE.iterdir()), Path(__file__), Path(translation.__file__))
    return "".join([_gxx("--version"), *(path.read_text() for path in files)])


def _digest(text=""):
    return hashlib.sha256(f"{_own_text()}\0{text}".encode()).hexdigest()[:16]


@contextmanager
def _whole(path):
    """Other processes share the cache, and must not see a file half written."""
    draft = path.with_name(f"{path.name}.{os.getpid()}.{threading.get_ident()}")
    yield draft
    draft.replace(path)


def _gxx(*arguments, text=None):
    done = subprocess.run(["g++", *arguments], input=text, capture_output=True, text=True)
    if done.returncode:
        raise BuildError(done.stderr[:4000])
    return done.stdout
