"""What can go wrong in an executor, by whose fault it is."""


class ExecutorError(Exception):
    """A model could not be loaded or run."""


class BadInputError(ExecutorError):
    """The caller's inputs are at fault. The model and the device are unharmed."""


class ArtifactError(ExecutorError):
    """An artifact is damaged, or was built for another device."""
