"""The exceptions. Each carries the library's own message."""

import builtins


class Error(Exception):
    """The base of all that hcq raises."""


class InvalidError(Error, ValueError):
    """An argument was refused, and nothing has changed."""


class UnavailableError(Error):
    """The device cannot be opened."""


class UnsupportedError(Error):
    """The device cannot do that."""


class DLPackError(UnsupportedError, BufferError):
    """This memory cannot cross by DLPack."""


class OutOfMemoryError(Error, MemoryError):
    """There is too little device or host memory."""


class NotFoundError(Error, LookupError):
    """A program has no kernel or variable of that name."""


class OutOfQueuesError(Error):
    """The device has no more hardware queues."""


class DriverError(Error):
    """Linux or CUDA refused a call."""


class ReadError(Error):
    """A file could not be read."""


class TimeoutError(Error, builtins.TimeoutError):
    """A deadline passed. Nothing was freed, and you can wait again."""


class FaultError(Error):
    """The device has stopped, for the rest of the process."""


class QueueFailedError(Error):
    """A submission was cut short, and its queue takes no more."""


class ForkedError(Error):
    """The object belongs to the process that forked this one."""


class CodeObjectError(Error):
    """A code object was refused."""


class CheckpointError(Error):
    """A checkpoint was refused, or could not be read."""


class OverrunError(Error):
    """Under HCQ_GUARD=1, something wrote outside a buffer."""


class SkippedTensorWarning(UserWarning):
    """A checkpoint has something with tensor data that was not loaded."""
