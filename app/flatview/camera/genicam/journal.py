"""Reversible node writes. A camera keeps its settings after a program exits, until it loses power."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from flatview.camera.genicam.device import Device, NodeValue, ignore_rejection
from flatview.utils.errors import FlatviewError


class _Write(NamedTuple):
    name: str
    value: NodeValue
    previous_value: NodeValue


class NodeJournal:
    """Logs writes in order. Selectors are logged like any node, so a replay addresses the same entries."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._writes: list[_Write] = []

    def write_node(self, name: str, value: NodeValue) -> None:
        if (previous_value := self.device.get_value(name)) != value:
            self.device.set_value(name, value)
            self._writes.append(_Write(name, value, previous_value))

    @contextmanager
    def roll_back_on_error(self) -> Iterator[None]:
        """Undo and forget the writes of the block if it raises a FlatviewError."""
        start_index = len(self._writes)
        try:
            yield
        except FlatviewError:
            try:
                self.undo_writes(start_index)
            finally:
                del self._writes[start_index:]
            raise

    def undo_writes(self, start_index: int = 0) -> None:
        """Restore the previous values, and keep the log for `replay_writes`."""
        for write in reversed(self._writes[start_index:]):
            with ignore_rejection():
                self.device.set_value(write.name, write.previous_value)

    def replay_writes(self) -> None:
        for write in self._writes:
            self.device.set_value(write.name, write.value)
