import gzip

import pytest

from luminal_gateway.bodies import inflate
from luminal_infra.errors import BadRequestError, TooLargeError

PACKED = gzip.compress(bytes(1000))


def test_the_limit_applies_to_the_decompressed_body():
    assert inflate(PACKED, "gzip", 1000) == bytes(1000)
    with pytest.raises(TooLargeError):
        inflate(PACKED, "gzip", 999)


@pytest.mark.parametrize(
    ("body", "coding"),
    [(PACKED[:-1], "gzip"), (PACKED + b"x", "gzip"), (PACKED, "deflate"), (PACKED, "br")],
    ids=["cut", "trailing", "mislabelled", "unknown"],
)
def test_a_broken_stream_is_refused(body, coding):
    with pytest.raises(BadRequestError, match=coding):
        inflate(body, coding, 10**6)
