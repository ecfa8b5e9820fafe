"""A kernel as CUDA, with all that a launch of it must know. `runtime/call.cuh` has the ABI."""

from dataclasses import dataclass

from luminal.ir.dims import Dim

INDEX_LIMIT = (1 << 31) - (1 << 24)
"""Tiles may run a little past their axes, and must still count in 32 bits."""


@dataclass(frozen=True)
class Source:
    """Its dims never shrink as sizes grow, so what suits a bucket suits all sizes within it."""

    name: str
    """Of the kernel's function, from a hash of its text."""
    text: str
    threads: int
    blocks: Dim
    """Along x. It may be 0, and a launch then takes 1."""
    copies: int = 1
    """The sets of pointers that it takes. A launch of fewer siblings passes nulls for the rest."""
    shared_bytes: int = 0
    scratch_bytes: Dim = 0
    indices: tuple[Dim, ...] = ()
    """It counts in 32 bits, so a call must be refused if one of these reaches `INDEX_LIMIT`."""
