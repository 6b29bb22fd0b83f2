"""Parsers for the fields of a calibration file. Each raises FileFormatError."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from flatview.utils.errors import FileFormatError, prefix_errors

FieldParsers = Mapping[str, Callable[[Any], Any]]

# Users' files have fields of their own with names such as `gain` and `dark`, so ours have a prefix.
FIELD_PREFIX = "flatview_"


def parse_fields(stored: Mapping[str, Any], parsers: FieldParsers, prefix: str = "") -> dict[str, Any]:
    """Return the parsed value of each name in `parsers` that is stored as `prefix + name`."""
    values = {}
    for name, parse in parsers.items():
        if prefix + name in stored:
            with prefix_errors(prefix + name):
                values[name] = parse(stored[prefix + name])
    return values


def parse_numbers(value: Any, count: int | None = None) -> np.ndarray:
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiu":
        raise FileFormatError("is not an array of real numbers")
    if not np.all(np.abs(value, dtype=np.float64) < 1e15):
        raise FileFormatError("contains NaN, or values beyond 1e15")
    if count is not None and value.size != count:
        raise FileFormatError(f"has {value.size} values; expected {count}")
    return value


def parse_scalar(value: Any) -> float:
    return float(parse_numbers(value, 1).item())


def parse_shape(value: Any) -> tuple[int, ...]:
    return tuple(int(size) for size in parse_numbers(value, 2).flat)


def parse_array(value: Any) -> np.ndarray:
    return np.ascontiguousarray(parse_numbers(value), np.float32)


def parse_vector(value: Any) -> np.ndarray:
    return parse_array(value).ravel()


def parse_indices(value: Any) -> np.ndarray:
    return parse_numbers(value).astype(np.intp)


def parse_text(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.dtype.kind == "U":
        return "\n".join(value.flat)
    return parse_numbers(value).astype("<u2").tobytes().decode("utf-16-le", "replace")


def format_fields(source: object, parsers: FieldParsers) -> dict[str, Any]:
    """Return the non-empty attributes of `source` that `parsers` names, under their stored names."""
    values = {name: getattr(source, name) for name in parsers}
    return {
        FIELD_PREFIX + name: value for name, value in values.items() if value is not None and np.size(value)
    }
