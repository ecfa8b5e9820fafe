"""What a file says that it is for, and whether its graph and assets bear that out."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from luminal.bundle import (
    TOKENIZER,
    Bundle,
    ChatTask,
    ClassificationTask,
    EmbeddingTask,
    Task,
    TensorTask,
    TranscriptionTask,
)
from luminal.errors import FormatError
from luminal.ir import dims
from luminal.ir.dtypes import DType
from luminal.ir.node import Node
from luminal.ir.ops import Op
from luminal.ir.program import Program
from luminal.ir.signature import broken_guard
from luminal.lmg.chat import check_chat, decode_chat
from luminal.lmg.schema import Record, checked_text
from luminal.lmg.transcription import check_transcription, decode_transcription


def decode_task(record: Record) -> Task:
    task: Task
    match kind := record.name("kind"):
        case "tensor":
            task = TensorTask()
        case "embedding":
            task = EmbeddingTask(record.take("vocabulary", int))
        case "classification":
            labels = tuple(checked_text(label, "a label") for label in record.take("labels", list))
            task = ClassificationTask(record.take("vocabulary", int), labels)
        case "chat":
            task = decode_chat(record)
        case "transcription":
            task = decode_transcription(record)
        case _:
            raise FormatError(f"the kind {kind!r} is unknown; upgrade luminal-cloud")
    record.finish()
    return task


def check_task(bundle: Bundle) -> None:
    task, program = bundle.task, bundle.main
    match task:
        case TensorTask():
            return
        case EmbeddingTask():
            _check_text_graph(program, ["input_ids"], ["embeddings"])
        case ClassificationTask():
            _check_text_graph(program, ["input_ids", "token_type_ids"], ["scores", "logits"])
            _check_labels(program, task.labels)
        case ChatTask():
            check_chat(task, program, bundle.assets)
        case TranscriptionTask():
            check_transcription(task, bundle)
    _check_vocabulary(program, task.vocabulary)
    _check_tokenizer(bundle.assets.get(TOKENIZER), task.vocabulary)


def _check_text_graph(program: Program, per_token: Sequence[str], per_text: Sequence[str]) -> None:
    packing = program.packing
    if packing is None or program.states or packing.tokens == packing.rows:
        raise FormatError("a text model's graph must be packed, and have no state")
    if program.inputs.keys() != {*per_token, "offsets"} or packing.offsets.arg != "offsets":
        listed = ", ".join(map(repr, per_token))
        raise FormatError(f"the graph must take {listed} and 'offsets', and no more")
    for name in per_token:
        node = program.inputs[name]
        if (node.shape, node.dtype) != ((packing.tokens,), DType.INT32):
            raise FormatError(f"{name!r} must be int32, one for each token, but it is {node}")
    for name in per_text:
        match program.outputs.get(name):
            case Node(shape=(packing.rows, int(width)), dtype=DType.FLOAT32) if width > 0:
                pass
            case _:
                raise FormatError(f"the graph must give {name!r}: float32, one row for each text")
    sizes = {str(packing.rows): 1, str(packing.tokens): packing.longest}
    names = [binding.name for binding in program.bindings]
    if any(not n.low <= sizes[n.name] <= n.bounds[1] for n in names) or broken_guard(
        program, sizes
    ):
        raise FormatError(f"the graph cannot take one text of {packing.longest} tokens")


def _check_labels(program: Program, labels: Sequence[str]) -> None:
    for name in ("scores", "logits"):
        if (width := program.outputs[name].shape[1]) != len(labels):
            raise FormatError(f"there are {len(labels)} labels, but {name!r} has {width} columns")


def _check_vocabulary(program: Program, vocabulary: int) -> None:
    if not 0 < vocabulary <= dims.LARGEST_DIM:
        raise FormatError(f"a vocabulary of {vocabulary} is impossible")
    ids = {program.inputs["input_ids"]}
    for node in program.nodes:
        if node.op in (Op.CAST, Op.RESHAPE, Op.EXPAND, Op.CONTIGUOUS) and node.sources[0] in ids:
            ids.add(node)
        elif node.op is Op.GATHER:
            table, *indices = node.sources
            for index, size in zip(indices, table.shape, strict=False):
                if index in ids and not dims.at_most(vocabulary, size):
                    raise FormatError(f"a vocabulary of {vocabulary} exceeds its table of {size}")


def _check_tokenizer(content: bytes | None, vocabulary: int) -> None:
    if content is None:
        raise FormatError(f"a text model needs the asset {TOKENIZER!r}")
    try:
        ids = list(_token_ids(json.loads(content.decode())))
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        raise FormatError(f"the asset {TOKENIZER!r} is not a tokenizer in JSON") from None
    for token in ids:
        if type(token) is not int or not 0 <= token < vocabulary:
            raise FormatError(
                f"{TOKENIZER!r} makes the id {token!r:.40}, outside a vocabulary of {vocabulary}"
            )


def _token_ids(tokenizer: Any) -> Iterator[object]:
    words = tokenizer["model"]["vocab"]
    yield from range(len(words)) if isinstance(words, list) else words.values()
    yield from (token["id"] for token in tokenizer.get("added_tokens") or ())
    processor = tokenizer.get("post_processor") or {}
    for step in processor.get("processors", [processor]):
        yield from (step[key][1] for key in ("cls", "sep") if key in step)
        for special in step.get("special_tokens", {}).values():
            yield from special["ids"]
