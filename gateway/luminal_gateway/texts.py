"""From the `input` of an embedding request to packed batches of token ids."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from tokenizers import Tokenizer

from luminal.bundle import TOKENIZER, EmbeddingTask
from luminal.errors import FormatError
from luminal.ir import dims
from luminal.ir.dtypes import Array
from luminal.ir.packing import Packing
from luminal_infra.errors import BadRequestError
from luminal_scheduler.graphs import ServedGraph

MOST_INPUTS = 2048
MOST_CHARACTERS = 4_000_000

_tokenizers: WeakKeyDictionary[ServedGraph, Tokenizer] = WeakKeyDictionary()


def tokenizer_of(graph: ServedGraph) -> Tokenizer:
    if graph not in _tokenizers:
        try:
            tokenizer = Tokenizer.from_buffer(graph.bundle.assets[TOKENIZER])
            # The file's own padding and cut are left over from training.
            tokenizer.no_padding()
            tokenizer.enable_truncation(_packing(graph).longest)
        except Exception as error:  # The library raises nothing narrower.
            raise FormatError(
                f"The graph's {TOKENIZER} cannot be used: {error}. Export the model again."
            ) from None
        _tokenizers[graph] = tokenizer
    return _tokenizers[graph]


def token_ids(graph: ServedGraph, given: Any) -> list[list[int]]:
    """`given` is a text, a list of ids, or a list of either."""
    single = isinstance(given, str) or _all(given, int)
    items = [given] if single else given
    if not (_all(items, str) or (_all(items, list) and all(_all(item, int) for item in items))):
        raise BadRequestError("input must be a text, a list of token ids, or a list of either.")
    if not 0 < len(items) <= MOST_INPUTS:
        raise BadRequestError(f"input has {len(items)} items; send from 1 to {MOST_INPUTS}.")
    sequences = _tokenize(graph, items) if isinstance(items[0], str) else _checked(graph, items)
    for index, (item, ids) in enumerate(zip(items, sequences, strict=True)):
        if not item or not ids:
            raise BadRequestError(f"input {index} is empty; leave it out.")
    return sequences


def packed_parts(
    graph: ServedGraph, sequences: Sequence[list[int]], most_tokens: int
) -> Iterator[dict[str, Array]]:
    """The sequences in order, in as few batches as the limits allow."""
    packing = _packing(graph)
    most_tokens = min(most_tokens, dims.bounds(packing.tokens)[1])
    most_rows = dims.bounds(packing.rows)[1]
    part: list[list[int]] = []
    tokens = 0
    for ids in sequences:
        if part and (tokens + len(ids) > most_tokens or len(part) == most_rows):
            yield _pack(part)
            part, tokens = [], 0
        part.append(ids)
        tokens += len(ids)
    yield _pack(part)


def _pack(sequences: Sequence[list[int]]) -> dict[str, Array]:
    return {
        "input_ids": np.fromiter(chain.from_iterable(sequences), np.int32),
        "offsets": np.fromiter(accumulate(map(len, sequences), initial=0), np.int32),
    }


def _tokenize(graph: ServedGraph, texts: list[str]) -> list[list[int]]:
    if (characters := sum(map(len, texts))) > MOST_CHARACTERS:
        raise BadRequestError(
            f"input has {characters:,} characters; send at most {MOST_CHARACTERS:,} at once."
        )
    tokenizer = tokenizer_of(graph)
    try:
        return [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
    except Exception as error:
        raise BadRequestError(f"The model's tokenizer refuses the input: {error}.") from None


def _checked(graph: ServedGraph, sequences: list[list[int]]) -> list[list[int]]:
    task, longest = graph.bundle.task, _packing(graph).longest
    assert isinstance(task, EmbeddingTask)
    for index, ids in enumerate(sequences):
        for foreign in (token for token in ids if not 0 <= token < task.vocabulary):
            raise BadRequestError(
                f"input {index} has the token id {foreign}, outside this model's vocabulary of "
                f"{task.vocabulary}. Send text; with LangChain's OpenAIEmbeddings, pass "
                "check_embedding_ctx_length=False."
            )
        if len(ids) > longest:
            raise BadRequestError(
                f"input {index} has {len(ids)} tokens, and the model takes {longest}. "
                "Send fewer, or send text, which is cut to fit.",
                code="context_length_exceeded",
            )
    return sequences


def _all(items: object, kind: type) -> bool:
    return isinstance(items, list) and all(type(item) is kind for item in items)


def _packing(graph: ServedGraph) -> Packing:
    packing = graph.bundle.main.packing
    assert packing is not None, "A .lmg file's embedding graph is packed."
    return packing
