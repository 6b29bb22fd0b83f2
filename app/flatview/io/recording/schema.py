"""The files of a recording and their fields, as docs/recording.md describes them.

Field names, including those of CameraSettings, are the stored JSON keys.
"""

import hashlib
import json
import math
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import numpy as np
from isal import isal_zlib
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from flatview.io.images import check_pixel_count
from flatview.io.versions import check_format_version
from flatview.optics.frame import CameraSettings
from flatview.utils.errors import FileFormatError, prefix_errors, translate_decode_errors

FORMAT_VERSION = 2  # adds RGB frames
RAW_FORMAT_VERSION = 1  # of recordings with one sample per pixel, which earlier releases can read
HEADER_FILE, CALIBRATION_FILE = "recording.json", "calibration.mat"
FRAME_LOG_FILE, EVENT_LOG_FILE = "frames.jsonl", "events.jsonl"
MAX_TEXT_BYTES = 1_000_000  # of the header, and of one line of a log

PositiveFloat = Annotated[float, Field(gt=0)]
PositiveInt = Annotated[int, Field(gt=0)]
Count = Annotated[int, Field(ge=0, lt=2**64)]
Seconds = Annotated[float, Field(gt=-1e11, lt=1e11)]
RecordT = TypeVar("RecordT", bound=BaseModel)


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class CameraRecord(_Record):
    kind: str
    model: str
    serial: str = ""
    shape: tuple[PositiveInt, PositiveInt] | tuple[PositiveInt, PositiveInt, Literal[3]]
    bayer: Literal["BGGR", "GBRG", "GRBG", "RGGB", "MONO"] | None = None
    notes: tuple[str, ...] = ()


class RecordingHeader(_Record):
    """`recording.json`, which is written once, before the first frame."""

    format_version: int = RAW_FORMAT_VERSION
    software: str = ""
    started: str = ""  # ISO 8601, with the local offset
    camera: CameraRecord
    settings: CameraSettings = CameraSettings()
    simulated: bool = False
    model_sha256: str | None = None
    calibration_sha256: str | None = None  # of calibration.mat
    focus_mm: PositiveFloat | None = None
    interval_s: PositiveFloat | None = None  # of a time-lapse
    notes: str = ""

    @property
    def frame_bytes(self) -> int:
        return 2 * math.prod(self.camera.shape)


class FrameEntry(_Record):
    """A line of `frames.jsonl`, which the frame's TIFF page repeats as its description."""

    index: Count
    id: Count
    missing: Count = 0  # frames directly before this one that were not stored
    time: Seconds  # since the first frame, on the host's monotonic clock
    wall_time: Seconds
    camera_time: float | None = None
    exposure_ms: float | None = None
    gain_db: float | None = None
    fps: float | None = None
    file: Annotated[str, Field(pattern=r"^frames_[0-9]{4,9}\.tif$")]
    page: Count
    offset: Annotated[int, Field(ge=0, lt=2**31)]  # of the pixels in `file`
    crc32: Annotated[str, Field(pattern=r"^[0-9a-f]{8}$")]  # of the pixels


class RecordingEvent(_Record):
    """A line of `events.jsonl`."""

    event: str  # start, gap, reconnected, slow disk, note, setup, camera or end
    wall_time: Seconds
    frames: Count  # stored before the event
    text: str = ""
    missing: Count = 0  # of a `gap` event
    header_sha256: str | None = None  # of the `start` event


def get_segment_name(segment_index: int) -> str:
    return f"frames_{segment_index:04d}.tif"


def is_recording(path: Path) -> bool:
    """Return whether `path` is a recording's directory or its `recording.json`."""
    return (path if path.name == HEADER_FILE else path / HEADER_FILE).is_file()


def compute_crc32(pixels: np.ndarray) -> str:
    return f"{isal_zlib.crc32(pixels.data):08x}"


def compute_sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def parse_record(record_type: type[RecordT], text: bytes) -> RecordT:
    try:
        return record_type.model_validate_json(text)
    except ValidationError as error:
        first_error = error.errors()[0]
        field_name = ".".join(map(str, first_error["loc"]))
        raise FileFormatError(f"{field_name}: {first_error['msg']}".removeprefix(": ")) from None


def read_header(directory: Path) -> RecordingHeader:
    path = directory / HEADER_FILE
    with prefix_errors(path), translate_decode_errors("JSON"):
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise FileFormatError(f"is larger than the limit of {MAX_TEXT_BYTES:,} bytes for a header")
        fields = json.loads(path.read_bytes())
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if not isinstance(version, int):
            raise FileFormatError("has no format_version, so it is not from a flatview recording")
        check_format_version(version, FORMAT_VERSION, "recording")
        header = parse_record(RecordingHeader, json.dumps(fields).encode())
        check_pixel_count(header.frame_bytes // 2)
    return header
