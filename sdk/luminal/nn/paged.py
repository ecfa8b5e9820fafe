"""Causal attention over a paged cache, for a graph that generates text."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

import numpy as np

from luminal.ir import dims, paging
from luminal.ir import primitives as p
from luminal.ir.dims import Dim
from luminal.ir.dtypes import DType
from luminal.ir.ops import Op
from luminal.nn.attention import attend
from luminal.tensor.gathering import read, write
from luminal.tensor.tensor import Tensor

if TYPE_CHECKING:
    from luminal.graph import Graph


class PagedStep:
    """Makes `graph` one step of many sequences, with the inputs that `ir.paging` describes.

    The caches get room for `context` tokens. A deployment resizes them.
    """

    def __init__(self, graph: Graph, context: int) -> None:
        self._graph, self._layers = graph, itertools.count()
        self._page_tokens = graph.page().page_tokens
        self._capacity = -(-context // self._page_tokens)
        self.ids, self.positions, self.wanted, self._pages, first_pages = (
            graph.inputs[name]
            for name in ("input_ids", "positions", "wanted", "pages", "first_pages")
        )
        # The listed pages lie end to end on one axis of keys, where each token has its place.
        self._keys = self._count(paging.LISTED * self._page_tokens)
        self._start = first_pages * self._page_tokens
        self._own = self._start + self.positions

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None = None
    ) -> Tensor:
        """Add `key` and `value` to new caches, and attend to the last `window` tokens, or to all.

        All are `(tokens, heads, width)`. Neighbouring heads of `query` share a head of the others.
        """
        layer, (_, heads, width) = next(self._layers), key.shape
        # Each cache has innermost the axis that its product does not sum, as vectors like it.
        keys = self._cache(f"keys.{layer}", (heads, width, self._page_tokens), key.dtype)
        values = self._cache(f"values.{layer}", (heads, self._page_tokens, width), value.dtype)
        head, channel = self._count(heads), self._count(width)

        page, slot = (x[:, None] for x in self._find(self._own))
        at = page[..., None], head[:, None], channel, slot[..., None]
        keys, values = _store(keys, key, *at), _store(values, value, page, head, slot)

        page, slot = self._find(self._keys)
        keys = _load(keys, page, head[:, None, None], channel[:, None], slot)
        values = _load(values, page, head[:, None], slot)
        start = self._start if window is None else self._start.maximum(self._own - (window - 1))
        visible = (start[:, None] <= self._keys) & (self._keys < self._own[:, None] + 1)
        grouped = query.unflatten(1, (heads, -1)).permute(1, 0, 2, 3)
        scores = grouped @ keys[:, None] * scale
        return attend(scores, values[:, None], visible[:, None]).permute(1, 0, 2, 3).flatten(1, 2)

    def _cache(self, name: str, page: tuple[Dim, ...], dtype: DType) -> Tensor:
        sizes = (dims.evaluate(size, {}) for size in page)
        blank = np.broadcast_to(np.zeros((), dtype.numpy), (self._capacity, *sizes))
        return self._graph.state(name, blank)

    def _count(self, size: Dim) -> Tensor:
        return self._graph.arange(size, dtype=DType.INT32)

    def _find(self, place: Tensor) -> tuple[Tensor, Tensor]:
        """The page and the slot for a place on the axis of keys."""
        size = self._page_tokens
        entry, slot = (place.wrap(p.with_number(op, place.node, size)) for op in (Op.DIV, Op.MOD))
        return _load(self._pages, entry), slot


def _load(data: Tensor, *indices: Tensor) -> Tensor:
    return read(data, range(len(indices)), indices)


def _store(cache: Tensor, new: Tensor, *indices: Tensor) -> Tensor:
    updated = write(cache, range(len(indices)), indices, new)
    cache.update(updated)
    return updated
