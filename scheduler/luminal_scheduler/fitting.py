"""Whether a model fits its device, and how much cache it then gets."""

from luminal.client.records import Allotment, CacheFootprint, Footprint
from luminal_executors import host
from luminal_infra.errors import BadRequestError
from luminal_infra.settings import Settings

_DEFAULT_CONTEXT = 8192
_STREAMS, _ORDINARY_TOKENS = 16, 2048
_SMALLEST_DEFAULT_CONTEXT = 256


def device_memory(settings: Settings) -> int:
    """What one executor may fill with weights and caches."""
    return settings.executor_memory_bytes or host.memory_bytes() // 2


def fit(model: Footprint, max_context: int | None, settings: Settings) -> Allotment | None:
    """None for a model that has no cache."""
    memory = device_memory(settings)
    if model.weight_bytes >= memory:
        raise _misfit(
            f"Its weights take {_size(model.weight_bytes)}, and an executor has {_size(memory)}. "
            "Deploy with --weights q8 or q4, or have the operator raise "
            "LUMINAL_EXECUTOR_MEMORY_BYTES."
        )
    if (cache := model.cache) is None:
        if max_context is not None:
            raise BadRequestError("--max-context is for chat models; leave it out.")
        return None
    if max_context is not None and max_context > cache.context:
        raise BadRequestError(
            f"--max-context is {max_context:,}, but the model was made for {cache.context:,} "
            "tokens at most. Ask for no more than that."
        )
    room = min(memory - model.weight_bytes, settings.max_cache_bytes or memory)
    most = room // cache.page_bytes * cache.page_tokens
    context = max_context or min(
        cache.context, _DEFAULT_CONTEXT, max(most, _SMALLEST_DEFAULT_CONTEXT)
    )
    if context > most:
        shorter = f"--max-context {most} or less, or with " if most else ""
        raise _misfit(
            f"A context of {context:,} tokens needs {_size(_cache_bytes(cache, context))} of "
            f"cache. An executor has {_size(memory)}, the weights take "
            f"{_size(model.weight_bytes)}, and the cache may take {_size(room)}. "
            f"Deploy with {shorter}--weights q8 or q4."
        )
    ordinary = _pages(cache, min(context, _ORDINARY_TOKENS))
    pages = min(max(_STREAMS * ordinary, _pages(cache, context)), most // cache.page_tokens)
    return Allotment(context=context, cache_pages=pages, cache_tokens=pages * cache.page_tokens)


def _pages(cache: CacheFootprint, tokens: int) -> int:
    return -(-tokens // cache.page_tokens)


def _cache_bytes(cache: CacheFootprint, tokens: int) -> int:
    return _pages(cache, tokens) * cache.page_bytes


def _size(nbytes: int) -> str:
    return f"{nbytes / 1e9:,.2f} GB" if nbytes >= 1e9 else f"{nbytes / 1e6:.3g} MB"


def _misfit(why: str) -> BadRequestError:
    return BadRequestError(f"The model does not fit its device. {why}", code="model_too_large")
