"""Steps over a paged cache: each call takes the next tokens of several sequences at once.

Every state of such a program is a cache whose first axis counts pages. The caller owns the pages
and lends them to sequences. All inputs are int32:

- `input_ids`, `positions`: each token, and its place in its own sequence. The tokens of a sequence
  are neighbours and in order, and all before them are in the cache already.
- `pages`: for one sequence after another, its pages up to that of its last token in this step.
- `first_pages`: for each token, where in `pages` those of its sequence begin.
- `wanted`: the tokens, by their places in this step, whose `logits` are the output.

No two tokens of a step may have the same place in a cache: a GPU writes them all at once.

Sequences may also attend to a source each, such as an encoder makes. Its keys and values fill the
sequence's first pages, which `positions` do not count. They come in through two more inputs, which
in most steps have no rows:

- `source`: float32, one row for each token of one source.
- `source_pages`: for each of those rows, its page. Its slot follows from its place.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from luminal.errors import GraphError
from luminal.ir import dims
from luminal.ir.dims import Shape, dim
from luminal.ir.dtypes import Array, DType
from luminal.ir.node import Node

MOST_TOKENS = 4096
"""In one step."""

TOKENS = dim("tokens", 1, MOST_TOKENS)
LISTED = dim("listed", 1, 1 << 20)
WANTED = dim("wanted", 0, MOST_TOKENS)
ARRIVING = dim("arriving", 0, MOST_TOKENS)

INPUTS: Mapping[str, Shape] = {
    "input_ids": (TOKENS,),
    "positions": (TOKENS,),
    "first_pages": (TOKENS,),
    "pages": (LISTED,),
    "wanted": (WANTED,),
}

_PAGE_TOKENS = (16, 32, 64, 128, 256)
_LONG = 288


@dataclass(frozen=True)
class Paging:
    page_tokens: int = 32
    source_tokens: int = 0

    @property
    def source_pages(self) -> int:
        return -(-self.source_tokens // self.page_tokens)

    def pages(self, length: int) -> int:
        """What a sequence of this length holds."""
        return self.source_pages + -(-length // self.page_tokens)

    def check(self, inputs: Mapping[str, Node], caches: Mapping[str, Node]) -> None:
        if self.page_tokens not in _PAGE_TOKENS:
            raise GraphError(f"A page holds one of {_PAGE_TOKENS} tokens, not {self.page_tokens}.")
        if self.source_tokens:
            self._check_source(inputs)
            inputs = dict(list(inputs.items())[:-2])
        found = {name: node.shape for name, node in inputs.items() if node.dtype is DType.INT32}
        if len(found) != len(inputs) or list(found.items()) != list(INPUTS.items()):
            raise GraphError(f"A paged step takes {', '.join(INPUTS)} as int32, and no more.")
        lengths = {node.shape[:1] for node in caches.values()}
        if len(lengths) != 1 or lengths & {(), (0,)}:
            raise GraphError("A paged step needs caches, all with the same number of pages.")

    def sizes(self, sequences: int, tokens: int, length: int) -> dict[str, int]:
        """For `tokens` more in each of some sequences, which then have this `length`."""
        sizes = {TOKENS: sequences * tokens, LISTED: sequences * self.pages(length)}
        sizes |= {WANTED: sequences, ARRIVING: 1} if self.source_tokens else {WANTED: sequences}
        return {str(name): size for name, size in sizes.items()}

    def sample(self, sizes: Mapping[str, int], capacity: int) -> dict[str, Array]:
        """All inputs but the ids: like sequences, whose tokens end near the end of their pages."""
        tokens, listed, wanted = (dims.evaluate(x, sizes) for x in (TOKENS, LISTED, WANTED))
        count = max(min(wanted, tokens, listed), 1)
        ends = np.arange(1, count + 1) * tokens // count
        owner = np.searchsorted(ends, np.arange(tokens), side="right")
        room = (listed // count - self.source_pages) * self.page_tokens
        sequence, page = np.divmod(np.arange(listed), max(listed // count, 1))
        spare = min(max(room - -(-tokens // count), 0), 3)
        inputs = {
            "positions": np.maximum(room - spare - (ends[owner] - np.arange(tokens)), 0),
            "first_pages": owner * (listed // count),
            "pages": ((page.max() - page) * count + sequence) % capacity,
            "wanted": np.resize(ends - 1, wanted),
        }
        if self.source_tokens:
            rows = np.arange(dims.evaluate(ARRIVING, sizes))
            inputs["source_pages"] = rows // self.page_tokens % capacity
        return {name: value.astype(np.int32) for name, value in inputs.items()}

    def trial(self, capacity: int) -> dict[str, Array]:
        """All inputs but the ids, for a short step that does all that steps do.

        One sequence crosses a page and one fills no vector. The third is long, yet has a real past:
        that is the first's first page, many times over. So is each source one page.
        """
        capacity -= bool(self.source_tokens)
        page, shared = self.page_tokens, min(-(-_LONG // self.page_tokens), capacity - 1)
        sequences = [
            (range(min(page + 5, capacity * page)), [0, 1][:capacity]),
            (range(5), [2]),
            (range(shared * page, shared * page + 3), [0] * shared + [3]),
        ][: max(capacity - 1, 1)]
        source = min(capacity, 4)
        sequences = [(places, [source] * self.source_pages + own) for places, own in sequences]
        lengths, listed = ([len(part) for part in side] for side in zip(*sequences, strict=True))
        inputs = {
            "positions": np.concatenate([positions for positions, _ in sequences]),
            "first_pages": np.repeat(np.cumsum([0, *listed[:-1]]), lengths),
            "pages": np.concatenate([pages for _, pages in sequences]),
            "wanted": np.arange(sum(lengths))[-17:],
        }
        if self.source_tokens:
            inputs["source_pages"] = np.full(page, source)
        return {name: value.astype(np.int32) for name, value in inputs.items()}

    def _check_source(self, inputs: Mapping[str, Node]) -> None:
        if not 0 < self.source_tokens <= MOST_TOKENS:
            raise GraphError(f"A source has 1 to {MOST_TOKENS} tokens, not {self.source_tokens}.")
        match [(name, node.dtype, *node.shape) for name, node in inputs.items()][-2:]:
            case [("source", DType.FLOAT32, rows, int()), ("source_pages", DType.INT32, paged)]:
                if rows == paged == ARRIVING:
                    return
        raise GraphError("A step with a source takes a float32 source and int32 source_pages last.")
