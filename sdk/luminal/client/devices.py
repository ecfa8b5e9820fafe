"""Lists of devices, as people write them. The gateway and the client read them alike."""

from collections.abc import Collection, Sequence

from luminal.errors import UnsupportedError


def device_names(listed: str | Sequence[str] | None) -> list[str]:
    """From `"h100,l4"` or `["h100", "l4"]`."""
    texts = [listed] if isinstance(listed, str) else listed or ()
    return [name.strip().lower() for text in texts for name in text.split(",")]


def check_offered(names: Sequence[str], offered: Collection[str], warnings: Sequence[str]) -> None:
    """`warnings` say why GPUs that the platform's machine does have are not in use."""
    for name in names:
        if name not in offered:
            refusal = f"This platform has no device {name!r}; use one of: {', '.join(offered)}."
            raise UnsupportedError(" ".join([refusal, *warnings]))
