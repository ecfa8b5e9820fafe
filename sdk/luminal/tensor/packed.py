"""A packed batch as tensors."""

from dataclasses import dataclass

from luminal.tensor.tensor import Tensor


@dataclass(frozen=True, eq=False)
class PackedBatch:
    """Sequences laid end to end on one token axis. `Graph.pack` makes one."""

    starts: Tensor
    """`(rows,)`: each sequence's first token."""
    ends: Tensor
    """`(rows,)`: one past each sequence's last token."""
    lengths: Tensor
    """`(rows,)`: each sequence's number of tokens."""
    row_of_token: Tensor
    """`(tokens,)`: the sequence that each token is in."""
    positions: Tensor
    """`(tokens,)`: each token's place in its own sequence, from 0."""
    same_sequence: Tensor
    """`(tokens, tokens)`: whether two tokens are in one sequence. The attention mask."""
    members: Tensor
    """`(rows, tokens)`: whether a sequence holds a token. The pooling mask."""
