"""Matrix products and determinants."""

from luminal.errors import UnsupportedError
from luminal.importers.onnx.matching import common_shape, fitted, matched
from luminal.importers.onnx.operators.registry import lowers
from luminal.ir.dims import Dim
from luminal.tensor.arithmetic import where
from luminal.tensor.contraction import einsum
from luminal.tensor.joining import positions
from luminal.tensor.tensor import Tensor


@lowers("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    a = matched(a, -1, b.size(-min(b.ndim, 2)))
    batch = common_shape(a.shape[:-2], b.shape[:-2])
    return fitted(a, batch + a.shape[-2:]) @ fitted(b, batch + b.shape[-2:])


@lowers("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    result = matmul(a.mT if transA and a.ndim > 1 else a, b.mT if transB else b)
    result = _scaled(result, alpha)
    if c is not None and beta != 0:
        result = result + _scaled(fitted(c, result.shape), beta)
    return result.to(a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    if x.dtype.is_float:
        return x * factor
    return x * int(factor) if factor.is_integer() else x.double() * factor


@lowers("Einsum")
def contraction(*operands: Tensor, equation: str) -> Tensor:
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    sizes: dict[str, Dim] = {}
    agreed = []
    for term, x in zip(terms, operands, strict=True):
        head, _, tail = term.partition("...")
        for axis, letter in (*enumerate(head), *enumerate(tail, -len(tail))):
            if x.size(axis) != 1:
                x = matched(x, axis, sizes.setdefault(letter, x.size(axis)))
        agreed.append(x)
    return einsum(equation, *agreed)


@lowers("Det")
def determinant(x: Tensor) -> Tensor:
    """Gaussian elimination, with the greatest element of each column as its pivot."""
    if not isinstance(order := x.size(-1), int):
        raise UnsupportedError(f"It needs matrices of a fixed size, not {list(x.shape)}.")
    matrix = matched(x, -2, order).to(x.dtype.wide)
    rows, columns = positions(matrix, x.ndim - 2), positions(matrix, x.ndim - 1)

    def eliminate(step: Tensor, matrix: Tensor, product: Tensor) -> tuple[Tensor, Tensor]:
        def column(of: Tensor) -> Tensor:
            return where(columns == step, of, 0).sum(-1, keepdim=True)

        def row(number: Tensor) -> Tensor:
            return where(rows == number, matrix, 0).sum(-2, keepdim=True)

        best = where(rows >= step, column(matrix).abs(), -1).argmax(-2, keepdim=True)
        top, swapped = row(best), where(rows == best, row(step), matrix)
        pivot = column(top)
        factors = where((rows > step) & (pivot != 0), column(swapped) / pivot, 0)
        return swapped - factors * top, product * where(best == step, pivot, -pivot)

    _, product = x.graph.scan(order, eliminate, matrix, matrix.new_ones(*x.shape[:-2], 1, 1))
    return product.reshape(x.shape[:-2]).to(x.dtype)
