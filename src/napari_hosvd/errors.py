"""Exceptions whose message a widget or the command can display unchanged."""


class HosvdError(Exception):
    """The base class of every error that the user can correct."""


class InputError(HosvdError, ValueError):
    """The data, a setting or a file is invalid."""


class NotIntensityError(InputError):
    """The image holds labels, a mask or phase, which denoising would corrupt."""


class TooLargeError(HosvdError, MemoryError):
    """A job needs more memory than is available."""


class Cancelled(Exception):
    """Raised by a progress callback to stop the computation that called it."""
