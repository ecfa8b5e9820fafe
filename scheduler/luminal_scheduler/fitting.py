"""Whether a model fits its device, and how much cache it then gets."""

from collections.abc import Sequence

from luminal.client.records import Allotment, CacheFootprint, Footprint
from luminal_infra.errors import BadRequestError
from luminal_infra.settings import Settings
from luminal_scheduler.devices import DeviceType, Offer

_DEFAULT_CONTEXT = 8192
_STREAMS, _ORDINARY_TOKENS = 16, 2048
_GPU_STREAMS, _GPU_CACHE_SHARE = 64, 0.25
_SMALLEST_DEFAULT_CONTEXT = 256


def executor_memory(device: DeviceType, memory_bytes: int, settings: Settings) -> int:
    """What one executor may fill with weights and caches, of all that its device has."""
    if device.accelerator:  # The rest is for activations, and for compile jobs.
        return int(memory_bytes * settings.gpu_memory_share)
    return settings.executor_memory_bytes or memory_bytes // 2


def fit(
    model: Footprint, max_context: int | None, offers: Sequence[Offer], settings: Settings
) -> dict[str, Allotment | None]:
    """By device; None for a model with no cache. Any may get a request, so all have one context."""
    alone = [_fit(model, max_context, offer, settings) for offer in offers]
    context = min((allotment.context for allotment in alone if allotment), default=None)
    return {offer.device.name: _fit(model, context, offer, settings) for offer in offers}


def _fit(
    model: Footprint, max_context: int | None, offer: Offer, settings: Settings
) -> Allotment | None:
    device = offer.device
    memory = executor_memory(device, offer.memory_bytes, settings)
    if model.weight_bytes >= memory:
        more = (
            "on a larger GPU"
            if device.accelerator
            else "have the operator raise LUMINAL_EXECUTOR_MEMORY_BYTES"
        )
        raise _misfit(
            device,
            f"Its weights take {_size(model.weight_bytes)}, and an executor has {_size(memory)}. "
            f"Deploy with --weights q8 or q4, or {more}.",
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
    most = max(room // cache.page_bytes - cache.source_pages, 0) * cache.page_tokens
    context = max_context or min(
        cache.context, _DEFAULT_CONTEXT, max(most, _SMALLEST_DEFAULT_CONTEXT)
    )
    if context > most:
        shorter = f"--max-context {most} or less, or with " if most else ""
        raise _misfit(
            device,
            f"A context of {context:,} tokens needs {_size(_cache_bytes(cache, context))} of "
            f"cache. An executor has {_size(memory)}, the weights take "
            f"{_size(model.weight_bytes)}, and the cache may take {_size(room)}. "
            f"Deploy with {shorter}--weights q8 or q4.",
        )
    ordinary = _pages(cache, min(context, _ORDINARY_TOKENS))
    pages = max(_STREAMS * ordinary, _pages(cache, context))
    if device.accelerator:
        # More streams cost a step little time, but their pages are held at once.
        share = int(memory * _GPU_CACHE_SHARE) // cache.page_bytes
        pages = max(pages, min(_GPU_STREAMS * ordinary, share))
    pages = min(pages, room // cache.page_bytes)
    return Allotment(context=context, cache_pages=pages, cache_tokens=pages * cache.page_tokens)


def _pages(cache: CacheFootprint, tokens: int) -> int:
    return cache.source_pages + -(-tokens // cache.page_tokens)


def _cache_bytes(cache: CacheFootprint, tokens: int) -> int:
    return _pages(cache, tokens) * cache.page_bytes


def _size(nbytes: int) -> str:
    return f"{nbytes / 1e9:,.2f} GB" if nbytes >= 1e9 else f"{nbytes / 1e6:.3g} MB"


def _misfit(device: DeviceType, why: str) -> BadRequestError:
    message = f"The model does not fit the device {device.name}. {why}"
    return BadRequestError(message, code="model_too_large")
