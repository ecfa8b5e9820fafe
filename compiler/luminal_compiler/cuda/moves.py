"""The small kernels between a plan's own: copies, and the counters of its repeats."""

import hashlib
from collections.abc import Iterable
from functools import cache

from luminal.ir import dims
from luminal_compiler.code import Code, integer
from luminal_compiler.cuda.magnitudes import magnitude
from luminal_compiler.cuda.source import Source
from luminal_compiler.lowering.plan import Move

_THREADS, _WARP = 256, 32
_BYTES_FOR_A_BLOCK, _MOST_BLOCKS = 32 * _THREADS, 2048


def print_move(move: Move, sizes: Iterable[str], *, commits: bool) -> Source:
    """It takes the target and the source, and if it is stacked the counter too."""
    nbytes = integer(move.nbytes)
    lines = ["if (call->faulted) return;"] * commits
    lines += (f"const Index {name} = call->sizes[{n}];" for n, name in enumerate(sizes))
    lines += [f"to += *step * {nbytes};"] * move.stacked
    lines += [f"copy_bytes<{_THREADS}>(to, from, {nbytes});"]
    pointers = "char *to, const char *from" + ", const i64 *step" * move.stacked
    blocks = dims.minimum(dims.ceil_div(magnitude(move.nbytes), _BYTES_FOR_A_BLOCK), _MOST_BLOCKS)
    return Source(*_kernel("move", pointers, lines, _THREADS), _THREADS, blocks)


@cache
def print_count(*, clears: bool) -> Source:
    """It takes a counter, and clears it or else advances it."""
    line = f"if (blockIdx.x == 0 && threadIdx.x == 0) *step {'= 0' if clears else '+= 1'};"
    return Source(*_kernel("count", "i64 *step", [line], _WARP), _WARP, 1)


def _kernel(kind: str, pointers: str, lines: list[str], threads: int) -> tuple[str, str]:
    name = f"{kind}_{hashlib.sha256(repr((pointers, lines)).encode()).hexdigest()[:16]}"
    code = Code()
    code.line('#include "moves.cuh"\n')
    code.line(f'extern "C" __global__ void __launch_bounds__({threads})')
    with code.block(f"{name}(Call *call, char *scratch, {pointers})") as body:
        for line in lines:
            body.line(line)
    return name, str(code)
