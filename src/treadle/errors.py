"""The exceptions that Treadle raises.

Each is a `TreadleError`. Where Python has a customary class for the mistake, the error is that too.
"""

__all__ = [
    "AllocationError",
    "ArgumentError",
    "ArgumentTypeError",
    "BoundsError",
    "DiagnosticError",
    "FileError",
    "InternalError",
    "OpError",
    "ScheduleError",
    "TreadleError",
    "UnknownNameError",
]


#: A kernel's assertion that says this stands for a check of an index, and fails as one.
OUT_OF_RANGE = "is out of range"


class TreadleError(RuntimeError):
    """The base of every error that Treadle raises on purpose."""


class ArgumentError(TreadleError, ValueError):
    """An argument has the right type and an unusable value."""


class ArgumentTypeError(ArgumentError, TypeError):
    """An argument has the wrong type, or a call has the wrong number of them."""


class FileError(ArgumentError, OSError):
    """A file cannot be written or read, or what it holds cannot be used here."""


class BoundsError(TreadleError, IndexError):
    """An index lies outside what it indexes."""


class UnknownNameError(TreadleError, AttributeError):
    """Nothing goes by the requested name."""


class AllocationError(TreadleError, MemoryError):
    """The system has no room for a kernel's scratch memory."""


class ScheduleError(TreadleError):
    """A schedule step is impossible or would change the result."""


class OpError(TreadleError):
    """An operator cannot do what is asked of it."""


class InternalError(TreadleError):
    """A bug in Treadle itself."""


class DiagnosticError(TreadleError):
    """A mistake in script text."""
