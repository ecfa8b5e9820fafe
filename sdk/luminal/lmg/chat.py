"""Whether a file that says it generates text has the graph, the caches and the template for it."""

from collections.abc import Mapping

from luminal.bundle import TEMPLATE, ChatTask, GeneratingTask
from luminal.errors import FormatError
from luminal.ir import caches, paging
from luminal.ir.dtypes import DType
from luminal.ir.program import Program
from luminal.lmg import schema
from luminal.lmg.schema import Record, check_limit, checked_text


def decode_chat(record: Record) -> ChatTask:
    specials = record.named("special_tokens")
    return ChatTask(
        record.take("vocabulary", int),
        record.take("context", int),
        tuple(record.integers("end_tokens")),
        {name: checked_text(text, repr(name)) for name, text in specials.items()},
    )


def check_chat(task: ChatTask, program: Program, assets: Mapping[str, bytes]) -> None:
    check_step(program, task)
    if program.paging and program.paging.source_tokens:
        raise FormatError("a chat model's step takes no source")
    check_limit(len(task.end_tokens), schema.MAX_END_TOKENS, "end tokens")
    for token in task.end_tokens:
        if not 0 <= token < task.vocabulary:
            raise FormatError(f"the end token {token} is outside a vocabulary of {task.vocabulary}")
    for name in task.special_tokens:
        # Any other name could shadow a variable that the server gives to the template.
        if not name.endswith("_token"):
            raise FormatError(f"{name!r:.80} is not the name of a special token, as 'bos_token' is")
    template = assets.get(TEMPLATE, b"")
    size = len(template) + sum(map(len, task.special_tokens.values()))
    check_limit(size, schema.MAX_TEMPLATE_BYTES, "bytes of template and special tokens")
    try:
        template.decode()
    except UnicodeError:
        raise FormatError(f"the asset {TEMPLATE!r} is not UTF-8") from None


def check_step(program: Program, task: GeneratingTask) -> None:
    if program.paging is None or program.packing is not None:
        raise FormatError(f"a {task.kind} model's graph must be a paged step")
    outputs = {name: (node.shape, node.dtype) for name, node in program.outputs.items()}
    if outputs != {"logits": ((paging.WANTED, task.vocabulary), DType.FLOAT32)}:
        raise FormatError(
            f"the graph must give only 'logits': float32, {task.vocabulary} for each wanted token"
        )
    if task.context < 2:
        raise FormatError(f"a context of {task.context} has no room for a prompt and a reply")
    check_limit(task.context, schema.MAX_CONTEXT, "tokens of context")
    page_tokens = program.paging.page_tokens
    if (pages := caches.capacity(program)) != (needed := program.paging.pages(task.context)):
        raise FormatError(f"a context of {task.context} takes {needed} pages of cache, not {pages}")
    if not (per_token := caches.page_bytes(program) // page_tokens):
        raise FormatError("the caches hold less than a byte for each token")
    check_limit(per_token, schema.MAX_CACHE_BYTES_PER_TOKEN, "bytes of cache for each token")
    caches.resized(program, pages + 1)  # Every deployment resizes them, so this must be possible.
