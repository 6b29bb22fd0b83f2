"""A cache of one value."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class LastValueCache(Generic[T]):
    """Holds the value of the most recent key. Not thread-safe."""

    def __init__(self) -> None:
        self._entry: tuple[object, T] | None = None

    def get_value(self, key: object, compute_value: Callable[[], T]) -> T:
        """Return the stored value if `key` equals the previous one, else store `compute_value()`."""
        if self._entry is None or self._entry[0] != key:
            self._entry = None  # so that the new value can reuse the memory
            self._entry = key, compute_value()
        return self._entry[1]

    def clear(self) -> None:
        self._entry = None
