"""The compiler: a graph in, and out an artifact with the fastest kernels that it could find."""

from luminal_compiler.bundles import compile_bundle
from luminal_compiler.options import VERSION, Options, Progress
from luminal_compiler.pipeline import check_toolchain, compile_program
from luminal_compiler.reporting.explanation import Explanation, explain

__all__ = [
    "VERSION",
    "Explanation",
    "Options",
    "Progress",
    "check_toolchain",
    "compile_bundle",
    "compile_program",
    "explain",
]
