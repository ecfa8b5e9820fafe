"""The transformer's layers (Vaswani et al., 2017), with the norms before or after each block."""

from collections.abc import Callable
from copy import deepcopy

from luminal.errors import GraphError
from luminal.nn.activations import gelu
from luminal.nn.attention import MultiheadAttention
from luminal.nn.linear import Linear
from luminal.nn.module import Module, ModuleList
from luminal.nn.norms import LayerNorm
from luminal.tensor.tensor import Tensor

Step = Callable[[Tensor], Tensor]

_ACTIVATIONS: dict[str, Step] = {"relu": Tensor.relu, "gelu": gelu}


class TransformerEncoderLayer(Module):
    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Step = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        if isinstance(activation, str) and activation not in _ACTIVATIONS:
            raise GraphError(f"activation is {activation!r}; use 'relu', 'gelu' or a function.")
        self.activation = _ACTIVATIONS[activation] if isinstance(activation, str) else activation
        self.self_attn = MultiheadAttention(d_model, nhead, bias=bias, batch_first=batch_first)
        self.linear1 = Linear(d_model, dim_feedforward, bias)
        self.linear2 = Linear(dim_feedforward, d_model, bias)
        self.norm1, self.norm2 = (LayerNorm(d_model, layer_norm_eps, bias=bias) for _ in range(2))
        self.norm_first = norm_first

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        def attend(x: Tensor) -> Tensor:
            masks = src_key_padding_mask, False, src_mask
            return self.self_attn(x, x, x, *masks, is_causal=is_causal)[0]

        x = self._residual(src, attend, self.norm1)
        return self._residual(
            x, lambda x: self.linear2(self.activation(self.linear1(x))), self.norm2
        )

    def _residual(self, x: Tensor, block: Step, norm: Step) -> Tensor:
        return x + block(norm(x)) if self.norm_first else norm(x + block(x))


class TransformerEncoder(Module):
    def __init__(
        self, encoder_layer: TransformerEncoderLayer, num_layers: int, norm: Step | None = None
    ) -> None:
        self.layers = ModuleList(deepcopy(encoder_layer) for _ in range(num_layers))
        self.norm = norm

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        for layer in self.layers:
            src = layer(src, mask, src_key_padding_mask, is_causal)
        return src if self.norm is None else self.norm(src)
