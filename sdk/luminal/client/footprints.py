"""The memory that a model needs. It is known before the model is uploaded."""

from luminal.bundle import Bundle, GeneratingTask
from luminal.client.records import CacheFootprint, Footprint, Precision
from luminal.ir.ops import Op

_FAST_CACHE_ITEMSIZE = 2


def footprint(bundle: Bundle, precision: Precision) -> Footprint:
    program, task = bundle.main, bundle.task
    nodes = (*program.nodes, *(bundle.encoder.nodes if bundle.encoder else ()))
    weights = sum(node.arg.data.nbytes for node in nodes if node.op is Op.CONSTANT)
    if not isinstance(task, GeneratingTask) or program.paging is None:
        return Footprint(weight_bytes=weights)
    pages = [state.initial[0] for state in program.states.values()]
    page_bytes = sum(
        page.size * _FAST_CACHE_ITEMSIZE if precision == "fast" else page.nbytes for page in pages
    )
    cache = CacheFootprint(
        context=task.context,
        page_tokens=program.paging.page_tokens,
        page_bytes=page_bytes,
        source_pages=program.paging.source_pages,
    )
    return Footprint(weight_bytes=weights, cache=cache)
