"""The exception tree: every error raised on purpose derives from `LuminalError`."""


class LuminalError(Exception):
    """Something went wrong for a known reason; the message names the cause and the fix."""


class GraphError(LuminalError):
    """A graph is ill-formed."""


class ShapeError(GraphError):
    """An operation was given shapes that do not fit."""


class DTypeError(GraphError):
    """An operation was given a dtype that it does not take."""


class FormatError(LuminalError):
    """A file is damaged, or is not what its name says."""


class UnsupportedError(LuminalError):
    """A model or an option is valid, but Luminal cannot honour it."""


class InputError(LuminalError):
    """The inputs of a call do not fit the graph: a name, a dtype, a shape or an index."""


class CompileError(LuminalError):
    """A valid graph could not be turned into a verified artifact."""


class DeviceError(LuminalError):
    """This machine lacks the device that was named, or that device is full or has failed."""
