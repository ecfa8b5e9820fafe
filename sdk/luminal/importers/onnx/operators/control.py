"""Branches and loops. What data decides is computed both ways, and then selected."""

from collections.abc import Sequence

from luminal.errors import ShapeError, UnsupportedError
from luminal.graph import Graph
from luminal.importers.onnx import extent, folding
from luminal.importers.onnx.matching import SameSize, matched
from luminal.importers.onnx.operators.registry import Body, lowers
from luminal.importers.onnx.schemas import Value
from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.ir.dtypes import DType
from luminal.tensor.arithmetic import where
from luminal.tensor.gathering import read
from luminal.tensor.joining import stack
from luminal.tensor.tensor import Tensor

# Only in a loop that is written out may shapes depend on the step, so short ones are.
_SHORT = 32
_MOST_WRITTEN_OUT = 256
_FIX_IT = "If a dynamic size decides, fix or bound it with from_onnx(sizes=...)."


@lowers("If")
def branch(condition: Tensor, *, then_branch: Body, else_branch: Body) -> tuple[Value, ...]:
    if (taken := _decided(condition)) is not None:
        return tuple(then_branch() if taken else else_branch())
    try:
        return tuple(_selected(condition, then_branch(), else_branch()))
    except SameSize as found:  # What one side needs of a size does not hold on the other.
        name = min(found.options, key=str)
        raise ShapeError(f"One side needs {name} to be {found.options[name]}. {_FIX_IT}") from None


@lowers("Loop")
def loop(
    count: Tensor | None, condition: Tensor | None, *initial: Value, body: Body, graph: Graph
) -> tuple[Value, ...]:
    steps = dims.LARGEST_DIM if count is None else dims.maximum(folding.size(count), 0)
    run = _Loop(body, graph.full((), True), heeds=condition is not None)
    running = run.always if condition is None else condition.reshape(())
    if _decided(running) is False or steps == 0:
        return run.scanned(0, run.always, initial)
    if isinstance(steps, int) and not _SHORT < steps < dims.LARGEST_DIM:
        with extent.repeated(min(steps, _SHORT)):
            return run.written_out(steps, running, initial)
    return run.scanned(steps, running, initial)


class _Loop:
    def __init__(self, body: Body, always: Tensor, *, heeds: bool) -> None:
        self.body, self.always, self.heeds = body, always, heeds

    def advance(self, step: Tensor, running: Tensor, carried: Sequence[Value]) -> list[Value]:
        """Whether to go on, the next carried values, and then those to collect."""
        verdict, *results = self.body(step, self.always, *carried)
        going = _tensor(verdict).reshape(()) if self.heeds else self.always
        if _decided(running):
            return [going, *results]
        if len(results) > len(carried):
            raise UnsupportedError("The length of what it collects depends on data.")
        return [running & going, *_selected(running, results, carried)]

    def written_out(
        self, steps: int, running: Tensor, carried: Sequence[Value]
    ) -> tuple[Value, ...]:
        collected = []
        for step in range(steps):
            if _decided(running) is False:
                break
            if step == _MOST_WRITTEN_OUT or (steps > _SHORT and _decided(running) is None):
                raise UnsupportedError("Its number of steps is not known; give it a trip count.")
            going, *results = self.advance(
                running.graph.full((), step, DType.INT64), running, carried
            )
            running, carried = _tensor(going), results[: len(carried)]
            collected.append(list(map(_tensor, results[len(carried) :])))
        return *carried, *map(stack, zip(*collected, strict=True))

    def scanned(self, steps: Dim, running: Tensor, initial: Sequence[Value]) -> tuple[Value, ...]:
        def step(number: Tensor, still: Tensor, *carried: Tensor) -> list[Tensor]:
            results = self.advance(number, self.always, carried)
            if not (_decided(running) and _decided(_tensor(results[0]))):
                results = self.advance(number, still, carried)
            return list(map(_tensor, results))

        return running.graph.scan(steps, step, running, *map(_tensor, initial))[1:]


@lowers("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    def arranged(
        tensors: Sequence[Tensor], axes: Sequence[int], flips: Sequence[int]
    ) -> list[tuple[Tensor, int, list[int]]]:
        settings = zip(
            tensors, axes or [0] * len(tensors), flips or [0] * len(tensors), strict=True
        )
        return [(x, axis, [0] if flip else []) for x, axis, flip in settings]

    initial = inputs[:-num_scan_inputs]
    scanned = arranged(inputs[-num_scan_inputs:], scan_input_axes, scan_input_directions)
    steps = scanned[0][0].size(scanned[0][1])
    rows = [matched(x, axis, steps).movedim(axis, 0).flip(flip) for x, axis, flip in scanned]

    def step(number: Tensor, *carried: Tensor) -> list[Tensor]:
        return list(map(_tensor, body(*carried, *(read(x, [0], [number]) for x in rows))))

    results = rows[0].graph.scan(steps, step, *initial)
    collected = arranged(results[len(initial) :], scan_output_axes, scan_output_directions)
    return *results[: len(initial)], *(x.flip(flip).movedim(0, axis) for x, axis, flip in collected)


def _decided(condition: Tensor) -> bool | None:
    value = folding.fixed(condition.reshape(()))
    return None if value is None else bool(value)


def _selected(condition: Tensor, chosen: Sequence[Value], others: Sequence[Value]) -> list[Value]:
    results: list[Value] = []
    for a, b in zip(map(_tensor, chosen), map(_tensor, others), strict=True):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            raise ShapeError(f"It gives {a} or {b}, as each call decides. {_FIX_IT}")
        results.append(where(condition.reshape(()), a, b))
    return results


def _tensor(value: Value) -> Tensor:
    if not isinstance(value, Tensor):
        raise UnsupportedError("The length of a sequence in it is not the same in every call.")
    return value
