"""Collection of capture and image pairs from a monitor (the display capture of Khan et al. 2019)."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from flatview.calibrate.capture.faults import CameraMovedError
from flatview.calibrate.capture.rig import Rig
from flatview.calibrate.capture.validator import CaptureValidator
from flatview.calibrate.run_directory import CalibrationRun
from flatview.io.captures import CAPTURE_SUFFIXES
from flatview.io.datasets import CAPTURE_DIRECTORY, IMAGE_DIRECTORY
from flatview.io.images import IMAGE_SUFFIXES, read_image, write_image, write_raw_image
from flatview.utils.errors import FlatviewError, ParameterError, format_error
from flatview.utils.files import find_unused_path, iterate_numbered_paths, list_files
from flatview.utils.images import resize_image, to_uint8
from flatview.utils.output import OutputGuard

_MAX_PIXEL_DIFFERENCE = 2  # of 255; decoders and resampling differ slightly between library versions


class CollectionResult(NamedTuple):
    pair_count: int  # of the source images that have a stored pair
    unreadable_count: int


def list_source_images(source_directory: Path, output_directory: Path) -> list[Path]:
    """Return the images to display. Refuse an `output_directory` that would write into their directory."""
    if not source_directory.is_dir():
        raise ParameterError(f"{source_directory}: no such directory")
    if not (paths := list_files(source_directory, IMAGE_SUFFIXES)):
        raise ParameterError(f"{source_directory}: contains no images ({', '.join(IMAGE_SUFFIXES)})")
    for name in (".", IMAGE_DIRECTORY, CAPTURE_DIRECTORY):
        OutputGuard([source_directory]).check_directory((output_directory / name).resolve())
    return paths


def collect_pairs(
    rig: Rig, run: CalibrationRun, source_paths: Sequence[Path], frame_count: int = 1
) -> CollectionResult:
    """Capture each source image that has no pair in `run`, and store it exactly as it was displayed.

    No existing file is replaced.
    """
    validator, guard, unreadable_count = CaptureValidator(rig, run), OutputGuard(source_paths), 0
    pending = assign_pair_names(source_paths, run.directory, run.config.scene_size)
    try:
        for name in validator.iterate_with_checks(list(pending), len(source_paths), "Images"):
            try:
                image = _read_centre_crop(pending[name], run.config.scene_size)
            except FlatviewError as error:
                rig.controller.warn(f"Skipped {format_error(error)}")
                unreadable_count += 1
                continue
            frame = validator.capture_image(image, frame_count).to_raw_frame(run.conditions.bayer)
            if not (image_path := run.directory / IMAGE_DIRECTORY / f"{name}.png").exists():
                write_image(image_path, image, guard)
            write_raw_image(run.directory / CAPTURE_DIRECTORY / f"{name}.png", frame, guard)
    except CameraMovedError:
        _quarantine_unverified_captures(rig, run)
        raise
    return CollectionResult(len(source_paths) - unreadable_count, unreadable_count)


def assign_pair_names(source_paths: Sequence[Path], directory: Path, scene_size: int) -> dict[str, Path]:
    """Return the sources that have no capture in `directory`, by the name of their pair.

    The name is the source's stem, or its file name if sources share the stem. If another image has that name,
    it is numbered: NAME-2, NAME-3. A stored pair belongs to a source if its image equals the source's crop.
    """
    images = _index_files(directory / IMAGE_DIRECTORY, IMAGE_SUFFIXES)
    captures = _index_files(directory / CAPTURE_DIRECTORY, CAPTURE_SUFFIXES)
    stem_counts = Counter(map(_normalize_stem, source_paths))
    assigned_keys, pending = set(), {}
    for source_path in source_paths:
        name = source_path.stem if stem_counts[_normalize_stem(source_path)] == 1 else source_path.name
        for candidate in iterate_numbered_paths(Path(f"{name}.png")):
            if (key := _normalize_stem(candidate)) in assigned_keys:
                continue
            if _is_crop_of(images[key], source_path, scene_size) if key in images else key not in captures:
                break
        assigned_keys.add(key)
        if key not in captures:
            pending[images.get(key, candidate).stem] = source_path
    return pending


def _normalize_stem(path: Path) -> str:
    """Return a key that is equal for the stems that any file system treats as equal."""
    return unicodedata.normalize("NFC", path.stem).casefold()


def _index_files(directory: Path, suffixes: Sequence[str]) -> dict[str, Path]:
    paths = list_files(directory, suffixes) if directory.is_dir() else []
    return {_normalize_stem(path): path for path in paths}


def _is_crop_of(stored_path: Path, source_path: Path, size: int) -> bool:
    try:
        stored, crop = to_uint8(read_image(stored_path)), _read_centre_crop(source_path, size)
    except FlatviewError:
        return False
    is_comparable = stored_path.suffix == ".png" and stored.shape == crop.shape
    return is_comparable and bool(cv2.absdiff(stored, crop).max() <= _MAX_PIXEL_DIFFERENCE)


def _read_centre_crop(path: Path, size: int) -> np.ndarray:
    """Return the image's largest centred square, resized to uint8 (size, size, 3)."""
    image = read_image(path)
    crop_size = min(image.shape[:2])
    top, left = ((length - crop_size) // 2 for length in image.shape[:2])
    return to_uint8(resize_image(image[top : top + crop_size, left : left + crop_size], (size, size)))


def _quarantine_unverified_captures(rig: Rig, run: CalibrationRun) -> None:
    """Move the captures that are newer than the last passed movement check to `suspect/`."""
    verified_time = run.get_pair_mtime(run.list_reference_names()[-2])
    destination = run.directory / "suspect"
    for path in (run.directory / CAPTURE_DIRECTORY).glob("*.png"):
        if path.stat().st_mtime >= verified_time:
            destination.mkdir(exist_ok=True)
            path.rename(find_unused_path(destination / path.name))
            rig.controller.warn(f"The captures since the last movement check were moved to {destination}.")
