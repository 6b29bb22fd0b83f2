"""The interface of stored frames."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar, overload

from flatview.optics.frame import Frame
from flatview.utils.errors import ParameterError

SequenceT = TypeVar("SequenceT", bound="FrameSequence")


class FrameIndexError(ParameterError, IndexError):
    """A frame index is out of range."""


class FrameSequence(ABC):
    """Frames on disk, read on demand and from any thread. It supports `len`, iteration, indices and slices.

    `Frame.name` is a file name: `cat.png`, `stack_0003.tif` for a page of a stack, or `NAME_000003.tif` for
    a frame of a recording. Its stem can therefore name an output file.
    """

    path: Path
    input_paths: list[Path]  # what an OutputGuard must protect
    # Only a recording has the following.
    calibration_path: Path | None = None
    focus_mm: float | None = None
    simulated = False
    fps: float | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def get_name(self, index: int) -> str:
        """Return the name of frame `index` without reading it."""

    @abstractmethod
    def _read_frame(self, index: int) -> Frame: ...

    def get_location(self, index: int) -> str:
        """Return the path and position of frame `index`, for messages."""
        return f"{self.path}, frame {index}"

    def get_time(self, index: int) -> float | None:
        """Return the seconds from the first frame to frame `index`, if known."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release open files. A later read opens them again."""

    @overload
    def __getitem__(self, index: int) -> Frame: ...
    @overload
    def __getitem__(self, index: slice) -> "FrameSequence": ...
    def __getitem__(self, index: int | slice) -> "Frame | FrameSequence":
        """Return a frame, or a view of a slice. Only an unreadable frame raises FlatviewError."""
        try:
            selection = range(len(self))[index]
        except IndexError:
            raise FrameIndexError(
                f"{self.path}: index {index} is out of range for {len(self)} frames"
            ) from None
        except (TypeError, ValueError):
            raise ParameterError(f"index is {index!r}; expected an integer or a slice of integers") from None
        return FrameSlice(self, selection) if isinstance(selection, range) else self._read_frame(selection)

    def __iter__(self) -> Iterator[Frame]:
        return (self[index] for index in range(len(self)))

    def __enter__(self: SequenceT) -> SequenceT:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} frames in {str(self.path)!r}>"


class FrameSlice(FrameSequence):
    """The frames of `source` at `indices`. Times remain relative to the first frame of `source`."""

    def __init__(self, source: FrameSequence, indices: range) -> None:
        self._source, self._indices = source, indices
        self.path, self.input_paths, self.simulated = source.path, source.input_paths, source.simulated
        self.calibration_path, self.focus_mm = source.calibration_path, source.focus_mm
        self.fps = source.fps and source.fps / abs(indices.step)

    def __len__(self) -> int:
        return len(self._indices)

    def get_name(self, index: int) -> str:
        return self._source.get_name(self._indices[index])

    def get_location(self, index: int) -> str:
        return self._source.get_location(self._indices[index])

    def get_time(self, index: int) -> float | None:
        return self._source.get_time(self._indices[index])

    def close(self) -> None:
        self._source.close()

    def _read_frame(self, index: int) -> Frame:
        return self._source[self._indices[index]]
