"""From the texts of a request to packed batches of token ids."""

from collections.abc import Iterator, Sequence, Sized
from itertools import accumulate, chain
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from tokenizers import Tokenizer

from luminal.bundle import TOKENIZER, TextTask
from luminal.errors import FormatError
from luminal.ir import dims
from luminal.ir.dtypes import Array
from luminal.ir.packing import Packing
from luminal_infra.errors import BadRequestError
from luminal_scheduler.served import ServedGraph

MOST_INPUTS = 2048
MOST_CHARACTERS = 4_000_000

_tokenizers: WeakKeyDictionary[ServedGraph, Tokenizer] = WeakKeyDictionary()


class Tokens(NamedTuple):
    ids: list[int]
    types: list[int]
    """Which text of a pair each token comes from."""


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


def listed(field: str, given: Any) -> list[Any]:
    """`given` is a text, a list of ids, or a list of either."""
    single = isinstance(given, str) or (given and _all(given, int))
    items = [given] if single else given
    if not (_all(items, str) or (_all(items, list) and all(_all(item, int) for item in items))):
        raise BadRequestError(f"{field} must be a text, a list of token ids, or a list of either.")
    _check_count(field, items)
    return list(items)


def encode(graph: ServedGraph, given: Any) -> list[Tokens]:
    items = listed("input", given)
    if isinstance(items[0], str):
        sequences = _tokenize(graph, items, sum(map(len, items)))
    else:
        sequences = [Tokens(ids, [0] * len(ids)) for ids in _checked(graph, items)]
    for index, (item, tokens) in enumerate(zip(items, sequences, strict=True)):
        if not item or not tokens.ids:
            raise BadRequestError(f"input {index} is empty; leave it out.")
    return sequences


def encode_pairs(graph: ServedGraph, query: str, documents: Sequence[str]) -> list[Tokens]:
    """The query with each document. Of a pair that is too long, the longer text is cut."""
    _check_count("documents", documents)
    characters = len(query) * len(documents) + sum(map(len, documents))
    return _tokenize(graph, [(query, document) for document in documents], characters)


def packed_parts(
    graph: ServedGraph, sequences: Sequence[Tokens], most_tokens: int
) -> Iterator[dict[str, Array]]:
    """The sequences in order, in as few batches as the limits allow."""
    packing = _packing(graph)
    most_tokens = min(most_tokens, dims.bounds(packing.tokens)[1])
    most_rows = dims.bounds(packing.rows)[1]
    part: list[Tokens] = []
    count = 0
    for tokens in sequences:
        if part and (count + len(tokens.ids) > most_tokens or len(part) == most_rows):
            yield _pack(graph, part)
            part, count = [], 0
        part.append(tokens)
        count += len(tokens.ids)
    yield _pack(graph, part)


def _pack(graph: ServedGraph, sequences: Sequence[Tokens]) -> dict[str, Array]:
    ids, types = zip(*sequences, strict=True)
    columns = {
        "input_ids": chain.from_iterable(ids),
        "token_type_ids": chain.from_iterable(types),
        "offsets": accumulate(map(len, ids), initial=0),
    }
    return {name: np.fromiter(columns[name], np.int32) for name in graph.bundle.main.inputs}


def _check_count(field: str, items: Sized) -> None:
    if not 0 < len(items) <= MOST_INPUTS:
        raise BadRequestError(f"{field} has {len(items)} items; send from 1 to {MOST_INPUTS}.")


def _tokenize(
    graph: ServedGraph, texts: list[str] | list[tuple[str, str]], characters: int
) -> list[Tokens]:
    if characters > MOST_CHARACTERS:
        raise BadRequestError(
            f"The texts have {characters:,} characters; send at most {MOST_CHARACTERS:,} at once."
        )
    tokenizer = tokenizer_of(graph)
    try:
        return [Tokens(found.ids, found.type_ids) for found in tokenizer.encode_batch_fast(texts)]
    except Exception as error:
        raise BadRequestError(f"The model's tokenizer refuses the input: {error}.") from None


def _checked(graph: ServedGraph, sequences: list[list[int]]) -> list[list[int]]:
    task, longest = graph.bundle.task, _packing(graph).longest
    assert isinstance(task, TextTask)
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
    assert packing is not None, "A .lmg file's text graph is packed."
    return packing
