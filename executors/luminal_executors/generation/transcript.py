"""From a reply's bytes to the text that may be shown."""

import codecs
from collections.abc import Sequence

_Decoder = codecs.getincrementaldecoder("utf-8")


class Transcript:
    """It holds back an incomplete character, and whatever may be the start of a stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self.stopped = False
        self._stops = [stop for stop in stops if stop]
        self._decoder = _Decoder("replace")
        self._held = ""

    def add(self, piece: bytes, *, last: bool) -> str:
        text = self._held + self._decoder.decode(piece, last)
        if not self._stops:
            return text
        if found := [place for stop in self._stops if (place := text.find(stop)) >= 0]:
            self.stopped = True
            return text[: min(found)]
        safe = len(text) if last else self._safe_length(text)
        self._held = text[safe:]
        return text[:safe]

    def _safe_length(self, text: str) -> int:
        for place in range(len(text)):
            if any(stop.startswith(text[place:]) for stop in self._stops):
                return place
        return len(text)
