"""Stands in for `cupy.cuda` with no GPU, and holds each use against the CuPy that is installed.

A name must exist there, and a call must fit the real signature. Constants and errors are the real
ones. Each call is noted with its arguments under the names that CuPy gives them.
"""

import inspect
import itertools
import re
from types import ModuleType

from cupy import cuda

C_TYPES = {"int": int, "intptr_t": int, "ptrdiff_t": int, "size_t": int, "bytes": bytes, "str": str}


def signature(real):
    """Compiled functions have theirs only in the first line of the docstring, with C types."""
    if not (embedded := re.match(rf"(?:\w+\.)?{real.__name__}\((.*?)\)", real.__doc__ or "")):
        return inspect.signature(real)
    parameters = []
    for text in filter(None, embedded[1].split(", ")):
        declared, _, default = text.partition("=")
        *kind, name = declared.split()
        parameter = inspect.Parameter(
            name,
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=default or inspect.Parameter.empty,
            annotation=C_TYPES[kind[-1]] if kind else object,
        )
        parameters += [parameter] * (name != "self")
    return inspect.Signature(parameters)


class Cupy:
    """`answers` has, by a function's name, what to do in its place with the named arguments."""

    def __init__(self, **answers):
        self.answers, self.calls, self._handles = answers, [], itertools.count(1000)
        self.cuda = Double(self, cuda)

    def call(self, real, arguments, keywords):
        expected = signature(real)
        given = expected.bind(*arguments, **keywords).arguments
        for name, value in given.items():
            kind = expected.parameters[name].annotation
            assert kind is inspect.Parameter.empty or isinstance(value, kind), (real, name, value)
        self.calls.append((real.__name__, given))
        if real.__name__ in self.answers:
            return self.answers[real.__name__](**given)
        return self.instance(real) if isinstance(real, type) else None

    def instance(self, real):
        double = Double(self, real)
        if hasattr(real, "ptr") or f"~{real.__name__}.ptr" in real.__doc__:
            double.ptr = next(self._handles)
        return double


class Double:
    def __init__(self, cupy, real):
        self._cupy, self._real = cupy, real

    def __getattr__(self, name):
        real = getattr(self._real, name)
        if isinstance(real, ModuleType):
            return Double(self._cupy, real)
        if not callable(real) or (isinstance(real, type) and issubclass(real, Exception)):
            return real
        return lambda *arguments, **keywords: self._cupy.call(real, arguments, keywords)
