"""The generated C builds for every target, and with Clang; and on Arm, under emulation, it runs."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from luminal.ir import interpreter, signature
from luminal_compiler.cpu.target import TARGETS
from luminal_compiler.precision.choice import choose_formats
from luminal_compiler.tiles import Words
from luminal_executors import host
from tests.bounded import assert_close
from tests.compiler import graphs
from tests.compiler.building import assert_matches_interpreter, build
from tests.random_graphs import random_inputs, random_program

ARM = ("aarch64-linux-gnu-gcc", "qemu-aarch64")
CLANG = os.environ.get("CLANG", "clang")
NEON = next(target for target in TARGETS if target.name == "NEON")


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


@pytest.mark.skipif(host.architecture() != "x86_64", reason="needs a compiler for x86")
@needs("objdump")
@pytest.mark.parametrize(
    ("words", "instruction"),
    [(None, "vfmadd"), (Words.BF16, "vdpbf16ps"), (Words.INT8, "vpdpbusd")],
)
def test_code_for_avx512_uses_its_instructions(words, instruction, tmp_path):
    program, inputs = graphs.feed_forward(layers=1).bundle().main, {"x": graphs.normal(9, 96)}
    exact = [interpreter.run(program, inputs)]
    program, _ = choose_formats(program, [words] if words else [], [inputs], exact)
    built = build(program, tmp_path, 0, target=TARGETS[0])
    listing = subprocess.check_output(
        ["objdump", "-d", tmp_path / built.manifest["library"]], text=True
    )
    assert any(instruction in line and "zmm" in line for line in listing.splitlines())


@pytest.mark.long
@needs(CLANG)
@pytest.mark.parametrize("seed", range(3000, 3040))
def test_clang_builds_the_same_results(seed, tmp_path):
    program = random_program(seed)
    built = build(program, tmp_path, seed, command=(CLANG,))
    assert_matches_interpreter(built, program, [random_inputs(program, call) for call in range(3)])


@pytest.mark.long
@needs(*ARM)
@pytest.mark.parametrize("seed", range(4000, 4020))
@pytest.mark.parametrize(
    "command",
    [
        pytest.param(ARM[:1], id="gcc"),
        pytest.param((CLANG, "--target=aarch64-linux-gnu"), id="clang", marks=needs(CLANG)),
    ],
)
def test_neon_code_gives_the_same_results(seed, command, tmp_path):
    program = random_program(seed)
    built, inputs = (
        build(program, tmp_path, seed, target=NEON, command=command),
        random_inputs(program, 0),
    )
    expected = interpreter.run(program, inputs)
    blank = [np.zeros_like(x) for x in expected.values()]
    tensors = [*inputs.values(), *blank, *(state.initial for state in program.states.values())]
    for number, tensor in enumerate(tensors):
        (tmp_path / f"tensor{number}").write_bytes(tensor.tobytes() + b"\0")
    driver, library = Path(__file__).with_name("driver.c"), f"./{built.manifest['library']}"
    subprocess.run([ARM[0], driver, library, "-o", "driver"], cwd=tmp_path, check=True)
    arguments = map(str, (len(tensors), *signature.bind(program, inputs).values()))
    subprocess.run(
        [ARM[1], "-L", "/usr/aarch64-linux-gnu", "./driver", *arguments], cwd=tmp_path, check=True
    )
    for number, x in enumerate(expected.values(), len(inputs)):
        data = (tmp_path / f"tensor{number}").read_bytes()[:-1]
        assert_close(np.frombuffer(data, x.dtype).reshape(x.shape), x)
