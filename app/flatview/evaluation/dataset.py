"""Selection, splitting and decoding of the pairs that training and evaluation read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from flatview.io.calibration_registry import find_calibration_for_pairs
from flatview.io.datasets import Pair, list_pairs, read_file_lists
from flatview.io.images import read_image
from flatview.optics.calibration import BaseCalibration
from flatview.processing.pipeline import Pipeline, PipelineConfig, SourceDefaults
from flatview.utils.errors import ParameterError
from flatview.utils.images import resize_image, to_uint8

T = TypeVar("T")


@dataclass(frozen=True)
class PairSource:
    """A directory with captures/ and pictures/, or two text files that list captures and images."""

    directory: Path | None = None
    file_lists: tuple[Path, Path] | None = None
    bit_depth: int | None = None

    def create_pipeline(self, config: PipelineConfig) -> Pipeline:
        """Return a pipeline that defaults to the calibration registered for the pairs' camera."""
        default_path = None if config.calibration else find_calibration_for_pairs(self.directory)
        return Pipeline(config, SourceDefaults(default_path))

    def list_pairs(self, calibration: BaseCalibration | None) -> list[Pair]:
        if self.directory and not self.file_lists:
            return list_pairs(self.directory, self.bit_depth, calibration)
        if self.file_lists and not self.directory:
            return read_file_lists(*self.file_lists, self.bit_depth, calibration)
        raise ParameterError("expected either a directory of pairs or two file lists")

    def list_input_paths(self, pairs: Sequence[Pair]) -> list[Path]:
        """Return the files and directories that no output may replace or be written into."""
        files = [path for pair in pairs for path in (pair.capture_path, pair.image_path)]
        return [*files, *(self.file_lists or {path.parent for path in files})]


def read_ground_truth(
    pair: Pair, shape: tuple[int, int], calibration: BaseCalibration | None = None
) -> np.ndarray:
    """Return the pair's image as uint8 sRGB, stretched to `shape`.

    An image of the frame's size is in the frame's own pixels, and is first cropped to the calibration's ROI.
    """
    image, roi = read_image(pair.image_path), getattr(calibration, "roi", None)
    if roi and calibration and image.shape[:2] == calibration.frame_shape:
        image = image[roi.slices]
    return to_uint8(resize_image(image, shape))


def split_held_out(
    items: Sequence[T], fraction: float = 0.1, maximum_count: int = 32
) -> tuple[list[T], list[T]]:
    """Return the remaining items, and an evenly spaced `fraction` of the distinct ones (at least one)."""
    distinct = list(dict.fromkeys(items))
    if len(distinct) < 2:
        raise ParameterError(f"got {len(distinct)} distinct image; expected at least 2, as one is held out")
    count = int(np.clip(len(distinct) * fraction, 1, maximum_count))
    held_out = [distinct[index * len(distinct) // count] for index in range(count)]
    return [item for item in items if item not in held_out], held_out
