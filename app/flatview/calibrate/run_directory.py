"""A calibration run on disk. Each frame is stored as it is captured, so an interrupted run can be resumed."""

import itertools
import json
import math
import shutil
import time
from functools import cached_property
from pathlib import Path

import numpy as np
import scipy.linalg
import tifffile
from pydantic import ValidationError

from flatview.calibrate.capture.averaged_frame import AveragedFrame, FramePair
from flatview.calibrate.capture.conditions import CaptureConditions
from flatview.calibrate.capture.patterns import (
    FIRST_TEXTURE_INDEX,
    TEXTURE_COUNT,
    create_random_patterns,
    get_hadamard_pattern,
)
from flatview.calibrate.config import CalibrationConfig, ManifestModel, RunMode, check_scene_size
from flatview.camera.base import CameraInfo
from flatview.io.calibration_registry import RUN_MANIFEST_NAME
from flatview.io.images import write_raw_image
from flatview.io.units import format_bytes
from flatview.io.versions import check_format_version
from flatview.utils.directories import get_documents_directory
from flatview.utils.errors import (
    CalibrationError,
    FileFormatError,
    OutputPathError,
    prefix_errors,
    translate_decode_errors,
)
from flatview.utils.files import find_unused_path
from flatview.utils.images import to_float32
from flatview.utils.output import KEEP_EXISTING, REPLACE_EXISTING, write_atomically, write_text

FORMAT_VERSION = 1
_PATTERNS_NAME, _FRAME_DIRECTORY, _GROUND_TRUTH_NAME = "patterns.npy", "shots", "simulator_ground_truth.mat"
_MAX_MANIFEST_BYTES = 1 << 20
_BASE_FILE_COUNT = 64  # frames other than those of the Hadamard patterns
# Key in a frame's TIFF description, by field of `AveragedFrame`.
_FRAME_KEYS = {
    "frame_count": "frames",
    "noise_variance": "noise",
    "binned_noise_variance": "binned_noise",
    "level_range": "wobble",
}


class _Manifest(ManifestModel):
    format_version: int = FORMAT_VERSION
    camera_identity: str
    is_simulated: bool
    sensor_shape: tuple[int, int]
    start_time: str
    config: CalibrationConfig
    conditions: CaptureConditions


def get_runs_directory(mode: RunMode = "quick") -> Path:
    """Return the default parent directory of runs of this mode."""
    return get_documents_directory() / ("collections" if mode == "collect" else "calibrations")


def generate_run_path(mode: RunMode) -> Path:
    """Return an unused directory name from the current time."""
    return find_unused_path(get_runs_directory(mode) / time.strftime(f"%Y-%m-%d_%H-%M-%S_{mode}"))


def estimate_run_bytes(config: CalibrationConfig, sensor_shape: tuple[int, ...]) -> int:
    """Return the disk space that a run requires, excluding collected pairs."""
    file_count = _BASE_FILE_COUNT + (4 * config.scene_size if config.mode == "full" else 0)
    return 2 * math.prod(sensor_shape) * file_count


def check_new_run(directory: Path, config: CalibrationConfig) -> None:
    """Raise an error unless a run with `config` can be created in `directory`."""
    check_scene_size(config.scene_size)
    if directory.suffix.lower() == ".mat":
        raise OutputPathError(f"{directory}: expected the run's directory, not the name of a .mat file")
    if directory.exists() and not (
        directory.is_dir() and all(p.name.startswith(".") for p in directory.iterdir())
    ):
        raise OutputPathError(f"{directory}: exists and is not empty; a new run needs an empty directory")
    KEEP_EXISTING.check_directory(directory)


def find_resumable_run(directory: Path, config: CalibrationConfig) -> "CalibrationRun | None":
    """Return the run in `directory`, or None after checking that a new run can be created there."""
    if (directory / RUN_MANIFEST_NAME).is_file():
        return CalibrationRun(directory)
    check_new_run(directory, config)
    return None


class CalibrationRun:
    """Reads and writes the files of an existing run."""

    def __init__(self, directory: Path) -> None:
        if not (manifest_path := directory / RUN_MANIFEST_NAME).is_file():
            raise FileFormatError(f"{directory}: not a calibration run (it has no {RUN_MANIFEST_NAME})")
        with prefix_errors(manifest_path):
            manifest = _read_manifest(manifest_path)
        self.directory, self.ground_truth_path = directory, directory / _GROUND_TRUTH_NAME
        self.config, self.conditions = manifest.config, manifest.conditions
        self.camera_identity, self.sensor_shape = manifest.camera_identity, manifest.sensor_shape
        self.is_simulated, self.start_time = manifest.is_simulated, manifest.start_time

    @property
    def input_paths(self) -> list[Path]:
        """The paths that a solver's output must not replace."""
        names = RUN_MANIFEST_NAME, _PATTERNS_NAME, _FRAME_DIRECTORY, _GROUND_TRUTH_NAME
        return [self.directory / name for name in names]

    def find_ground_truth(self) -> Path | None:
        """Return the calibration file of the simulator that captured this run, if it is stored."""
        return self.ground_truth_path if self.ground_truth_path.is_file() else None

    @cached_property
    def random_patterns(self) -> np.ndarray:
        """The stored result of `create_random_patterns`."""
        path, size = self.directory / _PATTERNS_NAME, self.config.scene_size
        expected_shape = FIRST_TEXTURE_INDEX + TEXTURE_COUNT, size, size
        with prefix_errors(path), translate_decode_errors("a NumPy file"):
            patterns = np.lib.format.open_memmap(path, "r")
            if patterns.shape != expected_shape:
                raise FileFormatError(f"has shape {patterns.shape}; expected {expected_shape}")
            if patterns.dtype != np.int8 or not np.all(np.abs(patterns) == 1):
                raise FileFormatError("contains values other than int8 ±1")
            return np.array(patterns)

    @cached_property
    def _hadamard(self) -> np.ndarray:
        return scipy.linalg.hadamard(self.config.scene_size, np.int8)

    @property
    def pattern_names(self) -> list[str]:
        """Names of the frame pairs that the solver uses, in the order of `get_pattern`."""
        if self.config.mode == "full":
            return [f"hadamard_{index:04d}" for index in range(2 * self.config.scene_size)]
        return [f"texture_{index}" for index in range(TEXTURE_COUNT)]

    def get_pattern(self, index: int) -> np.ndarray:
        if self.config.mode == "full":
            return get_hadamard_pattern(self._hadamard, index)
        return self.random_patterns[FIRST_TEXTURE_INDEX + index]

    def list_reference_names(self) -> list[str]:
        """Return the names of the stored captures of the reference pattern, oldest first."""
        return list(itertools.takewhile(self.has_pair, map(_format_reference_name, itertools.count())))

    def append_reference(self, pair: FramePair) -> None:
        self.write_pair(_format_reference_name(len(self.list_reference_names())), pair)

    def _get_frame_path(self, name: str) -> Path:
        return self.directory / _FRAME_DIRECTORY / f"{name}.tif"

    def has_frame(self, name: str) -> bool:
        """Return whether the frame is stored in full; a power failure can truncate its file."""
        path = self._get_frame_path(name)
        return path.is_file() and path.stat().st_size > 2 * math.prod(self.sensor_shape)

    def has_pair(self, name: str) -> bool:
        return self.has_frame(f"{name}_positive") and self.has_frame(f"{name}_negative")

    def get_pair_mtime(self, name: str) -> float:
        return self._get_frame_path(f"{name}_negative").stat().st_mtime

    def write_frame(self, name: str, frame: AveragedFrame) -> None:
        description = json.dumps({key: getattr(frame, field) for field, key in _FRAME_KEYS.items()})
        raw_frame = frame.to_raw_frame(self.conditions.bayer)
        write_raw_image(self._get_frame_path(name), raw_frame, REPLACE_EXISTING, description)

    def write_pair(self, name: str, pair: FramePair) -> None:
        self.write_frame(f"{name}_positive", pair[0])
        self.write_frame(f"{name}_negative", pair[1])

    def read_frame(self, name: str) -> AveragedFrame:
        path = self._get_frame_path(name)
        with (
            prefix_errors(path),
            translate_decode_errors("a frame of a run"),
            tifffile.TiffFile(path) as tiff,
        ):
            page = tiff.pages.first
            if page.shape[:2] != self.sensor_shape or page.dtype != np.uint16:
                raise FileFormatError(f"is {page.dtype} {page.shape}; expected uint16 {self.sensor_shape}")
            metadata = json.loads(page.description)
            frame_count, *statistics = (float(metadata[key]) for key in _FRAME_KEYS.values())
            return AveragedFrame(to_float32(page.asarray()), int(frame_count), *statistics)

    def read_pair(self, name: str) -> FramePair:
        return self.read_frame(f"{name}_positive"), self.read_frame(f"{name}_negative")

    def read_difference(self, name: str) -> np.ndarray:
        """Return the positive minus the negative frame, which is the response to the ±1 pattern."""
        positive, negative = self.read_pair(name)
        return positive.raw - negative.raw


def create_run(
    directory: Path, config: CalibrationConfig, conditions: CaptureConditions, info: CameraInfo
) -> CalibrationRun:
    """Write the manifest and patterns of a new run."""
    check_new_run(directory, config)
    if not info.is_raw and config.mode != "collect":
        raise CalibrationError(f"{info.identity} delivers RGB frames; a separable calibration needs raw ones")
    directory.mkdir(parents=True, exist_ok=True)
    required, free = estimate_run_bytes(config, info.raw_shape), shutil.disk_usage(directory).free
    if required > free:
        raise CalibrationError(
            f"{directory}: the run needs {format_bytes(required)}; {format_bytes(free)} free"
        )
    with write_atomically(directory / _PATTERNS_NAME) as temporary_path:
        np.save(temporary_path, create_random_patterns(config.scene_size, info.shape))
    manifest = _Manifest(
        camera_identity=info.identity,
        is_simulated=info.simulated,
        sensor_shape=(info.shape[0], info.shape[1]),
        start_time=time.strftime("%Y-%m-%d %H:%M"),
        config=config,
        conditions=conditions,
    )
    write_text(directory / RUN_MANIFEST_NAME, manifest.model_dump_json(indent=2, by_alias=True))
    return CalibrationRun(directory)


def _format_reference_name(index: int) -> str:
    return f"witness_{index:04d}"  # the name in format version 1


def _read_manifest(path: Path) -> _Manifest:
    if path.stat().st_size > _MAX_MANIFEST_BYTES:
        raise FileFormatError(f"is larger than the limit of {_MAX_MANIFEST_BYTES} bytes")
    with translate_decode_errors("a run manifest"):
        fields = json.loads(path.read_bytes())
        check_format_version(fields["format"], FORMAT_VERSION, "run")
    try:
        manifest = _Manifest.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise FileFormatError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    check_scene_size(manifest.config.scene_size)
    return manifest
