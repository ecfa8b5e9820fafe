"""Which cases of a test run in `make test`. The others run in `make test-long`."""

import pytest


def only(quick, of):
    """Each of `of` as a parameter, marked long unless it is among `quick`."""
    assert set(quick) <= set(of)
    return [each if each in quick else pytest.param(each, marks=pytest.mark.long) for each in of]
