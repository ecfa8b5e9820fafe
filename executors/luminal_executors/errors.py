"""What can go wrong in an executor, by whose fault it is."""

from typing import Self


class ExecutorError(Exception):
    """A model could not be loaded or run."""


class BadInputError(ExecutorError):
    """The caller's inputs are at fault. The model and the device are unharmed."""

    @classmethod
    def of_index(cls, index: int, limit: int) -> Self:
        return cls(
            f"The index {index} is out of range for an axis of size {limit}; check the ids and "
            "indices among the inputs."
        )


class ArtifactError(ExecutorError):
    """An artifact is damaged, or was built for another device."""


class VerificationError(ArtifactError):
    """On its first run on a device, an artifact did not give the reference's results."""


class NoDeviceError(ExecutorError):
    """This process has no device of the type that was asked for."""


class OutOfMemoryError(ExecutorError):
    """The device is too full for this load or call. Nothing has changed, and it still works."""


class DeviceLostError(ExecutorError):
    """The device failed, and refuses all further work. Only a new process can use it again."""
