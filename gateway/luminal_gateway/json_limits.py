"""Limits on the structure of JSON, checked on its bytes: parsing it would already cost too much."""

import numpy as np

from luminal_infra.errors import BadRequestError

MAX_DEPTH = 100
"""Much of what handles a body later is recursive."""
MAX_KEYS = 250_000
"""Each unknown one becomes an error object, a hundred times its size."""

_UNMARKED = bytes(set(range(256)) - set(b'[]{}:"'))
_AS_LISTS = bytes.maketrans(b"{}", b"[]")
_BLOCK = 1 << 18


def check_structure(text: bytes) -> None:
    if len(text) <= MAX_KEYS and text.count(b"[") + text.count(b"{") <= MAX_DEPTH:
        return
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in text else text
    marks = np.frombuffer(unescaped.translate(_AS_LISTS, _UNMARKED), np.uint8)
    depth, keys, in_string = 0, 0, False
    for start in range(0, len(marks), _BLOCK):
        block = marks[start : start + _BLOCK]
        quoted = np.logical_xor.accumulate(block == ord('"')) ^ in_string
        bare, in_string = block[~quoted], bool(quoted[-1])
        depths = np.cumsum((bare == ord("[")).astype(np.int8) - (bare == ord("]")))
        if depth + depths.max(initial=0) > MAX_DEPTH:
            raise BadRequestError(f"The JSON is nested over {MAX_DEPTH} deep; flatten it.")
        depth += int(depths[-1:].sum())
        if (keys := keys + int(np.count_nonzero(bare == ord(":")))) > MAX_KEYS:
            raise BadRequestError(f"The JSON has over {MAX_KEYS:,} keys; send less at once.")
