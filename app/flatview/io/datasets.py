"""Captures paired with ground-truth images: a directory of pairs, or two lists of files."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from flatview.io.capture_formats import CAPTURE_SUFFIXES, SensorGeometry
from flatview.io.captures import PixelScale
from flatview.io.frames import count_directory_frames, read_first_frame, sample_frames
from flatview.io.images import IMAGE_SUFFIXES
from flatview.optics.calibration import BaseCalibration
from flatview.optics.frame import Frame
from flatview.utils.errors import FileFormatError, prefix_errors, translate_decode_errors
from flatview.utils.files import list_files

CAPTURE_DIRECTORY, IMAGE_DIRECTORY = "captures", "pictures"
MAX_LIST_BYTES = 100_000_000


@dataclass(frozen=True)
class Pair:
    """A capture and its ground truth. The pairs of one dataset share `scale`."""

    name: str
    capture_path: Path
    image_path: Path
    scale: PixelScale = field(default_factory=PixelScale, compare=False, repr=False)
    geometry: SensorGeometry = field(default_factory=SensorGeometry, compare=False, repr=False)

    def read_frame(self) -> Frame:
        return read_first_frame(self.capture_path, self.scale, self.geometry)


def list_pairs(
    directory: Path, bit_depth: int | None = None, calibration: BaseCalibration | None = None
) -> list[Pair]:
    """Return the pairs `captures/NAME.*` and `pictures/NAME.*` in natural order.

    An image without a capture is ignored, as in an unfinished collection. The reverse is an error.
    """
    if not directory.is_dir():
        raise FileFormatError(f"{directory}: no such directory")
    for name in (CAPTURE_DIRECTORY, IMAGE_DIRECTORY):
        if not (directory / name).is_dir():
            raise FileFormatError(f"{directory}: has no {name}/; pairs are captures/NAME and pictures/NAME")
    geometry = SensorGeometry.from_calibration(calibration)
    captures = _index_by_name(count_directory_frames(directory / CAPTURE_DIRECTORY, geometry))
    images = _index_by_name(list_files(directory / IMAGE_DIRECTORY, IMAGE_SUFFIXES))
    if not captures:
        raise FileFormatError(
            f"{directory / CAPTURE_DIRECTORY}: holds no captures ({', '.join(CAPTURE_SUFFIXES)})"
        )
    if unpaired := [path for name, path in captures.items() if name not in images]:
        others = f"; nor have {len(unpaired) - 1} more" if len(unpaired) > 1 else ""
        raise FileFormatError(f"{unpaired[0]}: has no image of the same name in pictures/{others}")
    return _create_pairs([(name, path, images[name]) for name, path in captures.items()], bit_depth, geometry)


def read_file_lists(
    captures: Path, images: Path, bit_depth: int | None = None, calibration: BaseCalibration | None = None
) -> list[Pair]:
    """Pair the lines of two text files with one path a line. Relative paths start at the list's directory."""
    capture_paths, image_paths = _read_file_list(captures), _read_file_list(images)
    if len(capture_paths) != len(image_paths):
        raise FileFormatError(
            f"{captures} names {len(capture_paths)} files, but {images} names {len(image_paths)}"
        )
    rows = [(capture.stem, capture, image) for capture, image in zip(capture_paths, image_paths, strict=True)]
    return _create_pairs(rows, bit_depth, SensorGeometry.from_calibration(calibration))


def _create_pairs(
    rows: list[tuple[str, Path, Path]], bit_depth: int | None, geometry: SensorGeometry
) -> list[Pair]:
    scale = PixelScale(bit_depth, partial(sample_frames, {capture: 1 for _, capture, _ in rows}, geometry))
    return [Pair(*row, scale, geometry) for row in rows]


def _index_by_name(paths: Iterable[Path]) -> dict[str, Path]:
    paths_by_name: dict[str, Path] = {}
    for path in paths:
        name = unicodedata.normalize("NFC", path.stem)  # macOS and Linux encode accents differently
        if paths_by_name.setdefault(name, path) != path:
            raise FileFormatError(
                f"{path.parent}: {paths_by_name[name].name} and {path.name} share a name; keep one"
            )
    return paths_by_name


def _read_file_list(list_path: Path) -> list[Path]:
    with prefix_errors(list_path), translate_decode_errors("UTF-8 text with one path a line"):
        if list_path.stat().st_size > MAX_LIST_BYTES:
            raise FileFormatError(f"is larger than the limit of {MAX_LIST_BYTES // 10**6} MB for a list")
        paths = []
        for line_number, line in enumerate(list_path.read_text(encoding="utf-8-sig").splitlines(), 1):
            if name := line.strip().strip('"'):
                paths.append(list_path.parent / Path(name.replace("\\", "/")).expanduser())
                if not paths[-1].is_file():
                    raise FileFormatError(f"line {line_number}: there is no file {name[:200]!r}")
        if not paths:
            raise FileFormatError("names no files")
    return paths
