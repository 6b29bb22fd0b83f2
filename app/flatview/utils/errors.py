"""Exception types, and the formatting of their messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike


class FlatviewError(Exception):
    """Invalid input or set-up. The message is one line that names the cause."""


class FileFormatError(FlatviewError):
    """A file is damaged, of an unsupported format, or above a size limit."""


class ShapeError(FlatviewError):
    """An array does not have the shape that the calibration or model requires."""


class ParameterError(FlatviewError):
    """An argument has an invalid type or value."""


class CameraError(FlatviewError):
    """A camera cannot be opened, configured or read."""


class CalibrationError(FlatviewError):
    """A calibration is invalid or missing, or a calibration procedure failed."""


class OutputPathError(FlatviewError):
    """An output path must not be written."""


class OutputExistsError(OutputPathError):
    """An output file exists, and overwriting was not requested."""


def format_error(error: BaseException) -> str:
    """Return a one-line message for any exception."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    message = " ".join(str(error).split())
    return message if isinstance(error, FlatviewError) else f"{type(error).__name__}: {message}"


def format_shape(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))


def format_count(count: int, noun: str) -> str:
    """Return, for example, "1 frame" or "1,200 frames"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def prefix_errors(prefix: str | PathLike[str]) -> Iterator[None]:
    """Prepend `prefix`, usually a file name, to the message of a FlatviewError. Its type is unchanged."""
    try:
        yield
    except FlatviewError as error:
        error.args = (f"{prefix}: {error}",)
        raise


@contextmanager
def translate_decode_errors(format_name: str) -> Iterator[None]:
    """Convert whatever a library's parser raises on a damaged file to FileFormatError."""
    try:
        yield
    except FlatviewError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror and error.filename:
            raise FileFormatError(error.strerror) from error
        detail = format_error(error)[:160]
        raise FileFormatError(f"truncated, damaged or not {format_name} ({detail})") from error
