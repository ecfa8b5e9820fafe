"""Causal attention over a paged cache, for a graph that generates text."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, NamedTuple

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


class Cache(NamedTuple):
    """One layer's keys and values, of all the pages that a step lists."""

    keys: Tensor
    values: Tensor


class PagedStep:
    """Makes `graph` one step of many sequences, with the inputs that `ir.paging` describes.

    The caches get room for `context` tokens. A deployment resizes them. If each sequence has a
    source, give its shape: its tokens, and the width of all layers' keys and values together.
    """

    def __init__(self, graph: Graph, context: int, source: tuple[int, int] | None = None) -> None:
        self._graph, self._layers = graph, itertools.count()
        self._paging = graph.page(source)
        self._page_tokens, self._capacity = self._paging.page_tokens, self._paging.pages(context)
        self.ids, self.positions, self.wanted, self._pages, first_pages = (
            graph.inputs[name]
            for name in ("input_ids", "positions", "wanted", "pages", "first_pages")
        )
        # The listed pages lie end to end on one axis of keys, where each token has its place.
        self._keys = self._count(paging.LISTED * self._page_tokens)
        self._first = self._start = first_pages * self._page_tokens
        if source:
            self._start = self._first + self._paging.source_pages * self._page_tokens
        self._own = self._start + self.positions

    @property
    def source(self) -> Tensor:
        """The rows of a source that arrive in this step."""
        return self._graph.inputs["source"]

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None = None
    ) -> Tensor:
        """Add `key` and `value` to new caches, and attend to the last `window` tokens, or to all.

        All are `(tokens, heads, width)`. Neighbouring heads of `query` share a head of the others.
        """
        return self.look_back(query, self.cache(key, value), scale, window)

    def cache(self, key: Tensor, value: Tensor, source: Tensor | None = None) -> Cache:
        """`source` is this layer's part of what arrives, as `(rows, 2, heads, width)`."""
        layer, (_, heads, width) = next(self._layers), key.shape
        # Each cache has innermost the axis that its product does not sum, as vectors like it.
        old = keys, values = (
            self._cache(f"keys.{layer}", (heads, width, self._page_tokens), key.dtype),
            self._cache(f"values.{layer}", (heads, self._page_tokens, width), value.dtype),
        )
        head, channel = self._count(heads), self._count(width)
        writes = [(key, value, *self._find(self._own))]
        if source is not None:
            _, slot = self._split(self._count(paging.ARRIVING))
            writes.append((source[:, 0], source[:, 1], self._graph.inputs["source_pages"], slot))
        for key, value, page, slot in writes:
            page, slot = page[:, None], slot[:, None]
            keys = _store(keys, key, page[..., None], head[:, None], channel, slot[..., None])
            values = _store(values, value, page, head, slot)
        for state, updated in zip(old, (keys, values), strict=True):
            state.update(updated)

        page, slot = self._find(self._keys)
        keys = _load(keys, page, head[:, None, None], channel[:, None], slot)
        return Cache(keys, _load(values, page, head[:, None], slot))

    def look_back(
        self, query: Tensor, cache: Cache, scale: float, window: int | None = None
    ) -> Tensor:
        start = self._start if window is None else self._start.maximum(self._own - (window - 1))
        return self._look(query, cache, scale, start[:, None], self._own[:, None] + 1)

    def look_at_source(self, query: Tensor, cache: Cache, scale: float) -> Tensor:
        start = self._first[:, None]
        return self._look(query, cache, scale, start, start + self._paging.source_tokens)

    def _look(
        self, query: Tensor, cache: Cache, scale: float, start: Tensor, end: Tensor
    ) -> Tensor:
        visible = (start <= self._keys) & (self._keys < end)
        grouped = query.unflatten(1, (cache.keys.shape[0], -1)).permute(1, 0, 2, 3)
        scores = grouped @ cache.keys[:, None] * scale
        mixed = attend(scores, cache.values[:, None], visible[:, None])
        return mixed.permute(1, 0, 2, 3).flatten(1, 2)

    def _cache(self, name: str, page: tuple[Dim, ...], dtype: DType) -> Tensor:
        sizes = (dims.evaluate(size, {}) for size in page)
        blank = np.broadcast_to(np.zeros((), dtype.numpy), (self._capacity, *sizes))
        return self._graph.state(name, blank)

    def _count(self, size: Dim) -> Tensor:
        return self._graph.arange(size, dtype=DType.INT32)

    def _find(self, place: Tensor) -> tuple[Tensor, Tensor]:
        """The page and the slot for a place on the axis of keys."""
        entry, slot = self._split(place)
        return _load(self._pages, entry), slot

    def _split(self, place: Tensor) -> list[Tensor]:
        size = self._page_tokens
        return [place.wrap(p.with_number(op, place.node, size)) for op in (Op.DIV, Op.MOD)]


def _load(data: Tensor, *indices: Tensor) -> Tensor:
    return read(data, range(len(indices)), indices)


def _store(cache: Tensor, new: Tensor, *indices: Tensor) -> Tensor:
    return write(cache, range(len(indices)), indices, new)
