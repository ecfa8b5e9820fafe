"""The manifest of a CUDA artifact: what the compiler writes, and the executor follows.

Outside `signature`, a `Size` calls the dynamic sizes `d0`, `d1`, … in the signature's order. All
but a repeat's count must never shrink as they grow, so that what suits a bucket's largest sizes
suits all within it. Paths are relative to the artifact's folder, or absolute in a draft.
"""

from typing import Any, Literal, NotRequired, TypeAlias, TypedDict, final

from luminal_executors.signature import Size

Argument: TypeAlias = tuple[Literal["tensor", "slot", "weights"], int, Size] | None
"""Where it lies, which one or at what offset, and the bytes that the kernel may touch there.

Tensors count the inputs, then the outputs, then the states. None is a null pointer.
"""


class Code(TypedDict):
    cubin: str
    source: str


class Kernel(Code):
    threads: int
    blocks: Size
    """Along x. A launch takes at least 1."""
    shared_bytes: int
    scratch_bytes: Size
    """For all siblings of a launch together."""


@final
class Launch(TypedDict):
    """Moves are launches too. One that commits a state must do nothing once `faulted` is set."""

    kernel: str
    copies: int
    """The blocks along y."""
    arguments: list[Argument]
    """All that follow `call` and `scratch`."""
    timer: int | None
    """Its place in `kernel_ns`."""


@final
class Repeat(TypedDict):
    """The executor only repeats. Launches must clear and advance any counter."""

    count: Size
    """Exact, and taken at the call's own sizes."""
    body: list["Launch | Repeat"]


Action: TypeAlias = Launch | Repeat


class Plan(TypedDict):
    tuned: list[int]
    """The sizes that it is best at."""
    slots: list[Size]
    """The bytes of each."""
    indices: list[Size]
    """A call is refused if one of these reaches `index_limit`."""
    actions: list[Action]


class State(TypedDict):
    bytes: int
    offset: int | None
    """Of its first value among the weights. None stands for zeros."""


class Target(TypedDict):
    name: str
    architecture: str
    """Such as `sm_90`."""


class Manifest(TypedDict):
    device: str
    """A key of `GPUS`."""
    target: Target
    signature: dict[str, Any]
    paging: dict[str, int] | None
    weights: str
    states: list[State]
    port_bytes: list[Size]
    """The most that each input, and then each output, takes."""
    kernels: dict[str, Kernel]
    """By the name of its function."""
    plans: list[Plan]
    """From small to large. A call takes the nearest, by the product of its `deciding` sizes."""
    deciding: int
    """How many of the first sizes choose the plan."""
    index_limit: int
    sampler: NotRequired[Code]
    """A model with `paging` has it: `sampling.SOURCE`, built like any kernel."""
    trials: NotRequired[list[Any]]
    """From `verification.store`, if the code has not yet run on a device."""
