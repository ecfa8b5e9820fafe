"""The ways in which the platform refuses or fails. The gateway gives each an HTTP status."""

import errno
from typing import TypeVar

from luminal.errors import LuminalError

_Error = TypeVar("_Error", bound=BaseException)


class ServiceError(LuminalError):
    """`code` tells programs what happened, where the class alone does not."""

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


class StartupError(ServiceError):
    """The platform cannot start on this machine as it is."""


class BadRequestError(ServiceError):
    """A request is malformed."""


class GenerationFailedError(BadRequestError):
    """The caller's own model or grammar could not go on with a reply. A retry would not help."""

    def __init__(self, message: str) -> None:
        super().__init__(message, code="generation_failed")


class AuthenticationError(ServiceError):
    """The API key is missing, unknown or revoked."""


class ForbiddenError(ServiceError):
    """The API key is good, but may not do this."""


class QuotaError(ForbiddenError):
    """The organisation has used up something that the operator limits."""

    def __init__(self, message: str) -> None:
        super().__init__(message, code="quota_exceeded")


class CapReachedError(ServiceError):
    """A spending cap has too little left for the request."""

    def __init__(self, message: str) -> None:
        super().__init__(message, code="insufficient_quota")


class NotFoundError(ServiceError):
    """The caller's organisation has no such thing. Whether another one has is never revealed."""


class ConflictError(ServiceError):
    """A request contradicts what exists."""


class TooLargeError(ServiceError):
    """A request, or the reply that it asks for, is over its limit."""


class OverloadedError(ServiceError):
    """The organisation's queue is full, or the key has used up its rate."""

    def __init__(self, message: str, *, retry_after: float = 1) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class AbandonedError(ServiceError):
    """The caller hung up before the answer."""


class UnavailableError(ServiceError):
    """The platform could not do it now, through no fault of the caller; a retry may succeed."""


class DiskFullError(UnavailableError):
    def __init__(self, message: str = "The platform's disk is full. Free some space.") -> None:
        super().__init__(message, code="disk_full")


def named(error: _Error) -> _Error | DiskFullError:
    """Any write can meet a full disk, so that is recognised where errors are reported."""
    cause: BaseException | None = error
    while cause:
        no_room = isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT)
        if no_room or isinstance(cause, DiskFullError):
            return DiskFullError()
        cause = cause.__cause__ or cause.__context__
    return error


class DeviceFullError(UnavailableError):
    """A call needs more memory than its device has left. A smaller one may fit."""

    def __init__(self, message: str) -> None:
        super().__init__(message, code="out_of_memory")
