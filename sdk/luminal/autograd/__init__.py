"""Gradients, as more primitives in the same graph. Nothing in the core imports this package."""

from collections.abc import Mapping, Sequence
from typing import overload

from luminal.autograd.backward import Backward
from luminal.errors import DTypeError, GraphError, ShapeError
from luminal.ir.node import beneath
from luminal.ir.ops import Op
from luminal.nn.module import Buffer, Module, Parameter
from luminal.tensor.arithmetic import anchor
from luminal.tensor.tensor import Tensor

__all__ = ["grad"]


@overload
def grad(
    output: Tensor, inputs: Tensor, grad_output: Tensor | None = None, *, allow_unused: bool = False
) -> Tensor: ...
@overload
def grad(
    output: Tensor,
    inputs: Sequence[Tensor],
    grad_output: Tensor | None = None,
    *,
    allow_unused: bool = False,
) -> tuple[Tensor, ...]: ...
@overload
def grad(
    output: Tensor,
    inputs: Mapping[str, Tensor] | Module,
    grad_output: Tensor | None = None,
    *,
    allow_unused: bool = False,
) -> dict[str, Tensor]: ...
def grad(
    output: Tensor,
    inputs: Tensor | Sequence[Tensor] | Mapping[str, Tensor] | Module,
    grad_output: Tensor | None = None,
    *,
    allow_unused: bool = False,
) -> Tensor | tuple[Tensor, ...] | dict[str, Tensor]:
    """The gradient of `output` for one tensor, for each of several, or for a module's weights.

    An `output` of several elements needs `grad_output`, which weighs them. With `allow_unused`,
    an input that `output` does not depend on gets zeros.
    """
    seed = _seed(output, grad_output)
    named = by_name(inputs, output)
    for name, x in named.items():
        _check_float(x, f"The input {name}")
        anchor(output, x)
        if beneath(x.node).op is Op.FULL:
            raise GraphError(
                f"The input {name}, {x}, is filled with one number, so it is the same tensor as "
                "every other use of that number. Make it with Graph.constant() or Graph.input()."
            )
    backward = Backward(output.graph, [output.node], [x.node for x in named.values()])
    for name, x in named.items():
        if x.node not in backward.reached and not allow_unused:
            raise GraphError(
                f"The output does not depend on the input {name}, {x}, other than through integers "
                "or detach(). Leave that input out, or pass allow_unused=True to get zeros."
            )
    found = backward.run([(output.node, seed)])
    gradients = {name: found.get(x.node, x.new_zeros(x.shape)) for name, x in named.items()}
    if isinstance(inputs, Tensor):
        return gradients["0"]
    return tuple(gradients.values()) if isinstance(inputs, Sequence) else gradients


def by_name(
    tensors: Tensor | Sequence[Tensor] | Mapping[str, Tensor] | Module, like: Tensor
) -> dict[str, Tensor]:
    """Tensors with no names are numbered. A module gives its weights, in the graph of `like`."""
    if isinstance(tensors, Module):
        return {name: like.wrap(weight.node) for name, weight in learnt(tensors).items()}
    if isinstance(tensors, Mapping):
        return dict(tensors)
    return {
        str(n): x for n, x in enumerate(tensors if isinstance(tensors, Sequence) else [tensors])
    }


def learnt(module: Module) -> dict[str, Parameter]:
    """Its weights but for buffers. One that layers share comes once, under its first name."""
    names: dict[Parameter, str] = {}
    for name, weight in module.named_parameters():
        names.setdefault(weight, name)
    return {name: weight for weight, name in names.items() if not isinstance(weight, Buffer)}


def _seed(output: Tensor, given: Tensor | None) -> Tensor:
    _check_float(output, "The output")
    if given is None:
        if output.numel() != 1:
            raise ShapeError(
                f"The output has the shape {list(output.shape)}; sum() it, or pass grad_output."
            )
        return output.new_ones(output.shape)
    _check_float(given, "grad_output")
    if anchor(given, output).shape != output.shape:
        raise ShapeError(
            f"grad_output has the shape {list(given.shape)}; it must have the output's, "
            f"{list(output.shape)}."
        )
    return given.to(output.dtype)


def _check_float(x: object, what: str) -> None:
    if not isinstance(x, Tensor):
        raise GraphError(f"{what} is a {type(x).__name__}; pass a tensor of the graph.")
    if not x.dtype.is_float:
        raise DTypeError(f"{what} is {x.dtype}, and only floats have gradients; cast it first.")
