"""Every error and warning that april_bp raises on purpose."""

from april_bp.core.terminal import printable


class AprilError(Exception):
    """The base of all of april_bp's errors."""

    def __str__(self) -> str:
        return printable(super().__str__())  # a traceback shows it, with any names that it quotes


class SettingError(AprilError, ValueError):
    """An argument is malformed or out of range."""


class DataError(AprilError, ValueError):
    """Data is malformed, or does not fit the net."""


class FormatError(DataError):
    """A file is cut short, damaged or of another kind."""


class BackendError(AprilError, ValueError):
    """The backend or device that was asked for cannot be used on this machine."""


class TooLargeError(AprilError, ValueError):
    """A net or data set needs more memory than the host or the GPU has."""


class StorageError(AprilError, OSError):
    """A file or folder cannot be read, written or locked."""


class DivergedError(AprilError, ArithmeticError):
    """The loss or a weight is no longer finite."""


class TrainingWarning(UserWarning):
    """A setting or a result that is probably a mistake."""


class DataWarning(UserWarning):
    """Records to predict hold a missing number, or a category that training did not see."""
