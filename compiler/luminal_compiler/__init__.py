"""The compiler: a graph in, and out an artifact with the fastest kernels that it could find."""

from luminal_compiler.options import VERSION, Options, Progress
from luminal_compiler.pipeline import check_toolchain, compile_program

__all__ = ["VERSION", "Options", "Progress", "check_toolchain", "compile_program"]
