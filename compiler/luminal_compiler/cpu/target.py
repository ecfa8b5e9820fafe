"""The CPUs that code can be made for."""

from dataclasses import dataclass

from luminal_compiler.lowering.machine import Machine
from luminal_compiler.tiles import Words
from luminal_executors import host


@dataclass(frozen=True)
class Target:
    name: str
    architecture: str
    features: tuple[str, ...]
    """What a CPU must have to run the code, by Linux's names."""
    lanes: int
    registers: int
    flags: tuple[str, ...]
    words: tuple[Words, ...] = ()

    def machine(self, threads: int) -> Machine:
        return Machine(self.lanes, self.words, threads)


_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")


def _x86(name: str, features: tuple[str, ...], lanes: int, registers: int) -> Target:
    flags = [f"-m{feature.replace('_', '')}" for feature in features]
    flags.append(f"-mprefer-vector-width={32 * lanes}")
    words = [Words.BF16 if "avx512_bf16" in features else Words.INT16]
    words += [Words.INT8] if "avx512_vnni" in features else [Words.INT4, Words.INT7, Words.SIGNED]
    return Target(name, "x86_64", features, lanes, registers, tuple(flags), tuple(words))


TARGETS = (
    _x86("AVX-512 with VNNI and BF16", (*_AVX512, "avx512_vnni", "avx512_bf16"), 16, 32),
    _x86("AVX-512 with VNNI", (*_AVX512, "avx512_vnni"), 16, 32),
    _x86("AVX-512", _AVX512, 16, 32),
    _x86("AVX2", _AVX2, 8, 16),
    Target("NEON", "aarch64", (), 4, 32, ()),
    Target("portable C", host.architecture(), (), 4, 16, ("-DPORTABLE",)),
)
"""The best first."""


def runnable() -> list[Target]:
    """The targets whose code this machine can run, the best first."""
    here = (target for target in TARGETS if target.architecture == host.architecture())
    return [target for target in here if host.features().issuperset(target.features)]
