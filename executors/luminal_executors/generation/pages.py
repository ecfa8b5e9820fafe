"""The pages of the cache: who holds them, and which prefix each full one ends."""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Iterable, Sequence


def prefix_key(before: bytes, tokens: Sequence[int]) -> bytes:
    """Names a page by its tokens and all before them. A collision would swap two prompts."""
    return hashlib.sha256(before + array("i", tokens).tobytes()).digest()


class Pages:
    """A page is held by sequences, or idle and still worth finding by its prefix, or blank."""

    def __init__(self, count: int) -> None:
        self._holders = [0] * count
        # A stack, so that few pages are ever touched while there is little to keep.
        self._blank = list(reversed(range(count)))
        self._idle: OrderedDict[int, None] = OrderedDict()
        self._by_key: dict[bytes, int] = {}
        self._keys: dict[int, bytes] = {}

    @property
    def available(self) -> int:
        return len(self._blank) + len(self._idle)

    def find(self, keys: Iterable[bytes]) -> list[int]:
        """The pages of the longest prefix that is here."""
        found = []
        for key in keys:
            if (page := self._by_key.get(key)) is None:
                break
            found.append(page)
        return found

    def held(self, pages: Iterable[int]) -> int:
        """How many of these can be shared without lessening what is available."""
        return sum(self._holders[page] > 0 for page in pages)

    def share(self, page: int) -> int:
        self._idle.pop(page, None)
        self._holders[page] += 1
        return page

    def take(self) -> int:
        """A page to write to. The prefix that has been idle longest makes way if it must."""
        if self._blank:
            return self.share(self._blank.pop())
        page = next(iter(self._idle))
        del self._by_key[self._keys.pop(page)]
        return self.share(page)

    def publish(self, page: int, key: bytes) -> None:
        """Nobody writes to this page again."""
        if self._by_key.setdefault(key, page) == page:
            self._keys[page] = key

    def release(self, pages: Sequence[int]) -> None:
        # The end of a sequence makes way first: without its start, it could never be found.
        for page in reversed(pages):
            assert self._holders[page] > 0
            self._holders[page] -= 1
            if self._holders[page]:
                continue
            if page in self._keys:
                self._idle[page] = None
            else:
                self._blank.append(page)
