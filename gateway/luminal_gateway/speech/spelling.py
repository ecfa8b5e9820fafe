"""Between text and the tokens of a transcript."""

import json
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from tokenizers import Tokenizer

from luminal.bundle import TOKENIZER, Bundle, TranscriptionTask
from luminal.errors import FormatError


class Spelling:
    """It knows no markers and no timestamps, so a prompt that spells one is still only text."""

    def __init__(self, bundle: Bundle) -> None:
        assert isinstance(bundle.task, TranscriptionTask)
        self._words = bundle.task.markers.end
        plain = dict.fromkeys(("post_processor", "padding", "truncation"))
        try:
            settings = json.loads(bundle.assets[TOKENIZER]) | plain | {"added_tokens": []}
            self._tokenizer = Tokenizer.from_str(json.dumps(settings))
        except Exception as error:  # The library raises nothing narrower.
            raise FormatError(
                f"The graph's {TOKENIZER} cannot be used: {error}. Export the model again."
            ) from None

    def ids(self, text: str) -> list[int]:
        return self._tokenizer.encode(text).ids

    def text(self, ids: Iterable[int]) -> str:
        return self._tokenizer.decode([token for token in ids if token < self._words])


_spellings: WeakKeyDictionary[Bundle, Spelling] = WeakKeyDictionary()


def spelling_of(bundle: Bundle) -> Spelling:
    """The first call for a bundle is slow."""
    if bundle not in _spellings:
        _spellings[bundle] = Spelling(bundle)
    return _spellings[bundle]
