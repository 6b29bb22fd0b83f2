"""Capture containers: their sample arrays and the metadata that they declare, before any scaling."""

import json
import math
import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import tifffile

from flatview.io import images
from flatview.io.convolution_file import PSF_FIELD
from flatview.io.images import TIFF_SUFFIXES, check_pixel_count
from flatview.io.matlab import read_matlab_fields
from flatview.optics.bayer import SENSOR_PATTERNS
from flatview.optics.calibration import BaseCalibration, Calibration
from flatview.optics.colour import DISPLAY_GAMMA, GAMMA_RANGE
from flatview.utils.errors import FileFormatError, format_shape, prefix_errors, translate_decode_errors

SINGLE_FRAME_SUFFIXES = (".png", ".pgm", ".bmp")
CAPTURE_SUFFIXES = (*SINGLE_FRAME_SUFFIXES, *TIFF_SUFFIXES, ".npy", ".raw", ".mat")
RGB_SUFFIXES = (".jpg", ".jpeg", ".ppm")
PLANE_COUNT = 4
_MIN_MATLAB_FRAME_SIZE = 8  # smaller arrays beside a capture are parameters
_TIFF_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_TIFF_WHITE_LEVEL_TAG = 50717


class SensorGeometry(NamedTuple):
    """The shapes that identify an array's layout. The defaults are those of the Rice prototype."""

    sensor_shape: tuple[int, ...] = (1024, 1280)
    crop_shape: tuple[int, ...] = (500, 620)
    bayer: str = "BGGR"
    accepts_rgb: bool = False  # demosaiced frames, also from JPEG files
    frame_gamma: float | None = None  # of 8-bit samples, in place of the one that a file declares

    @classmethod
    def from_calibration(cls, calibration: BaseCalibration | None) -> "SensorGeometry":
        if calibration is None:
            return cls()
        if isinstance(calibration, Calibration):
            return cls(calibration.frame_shape, calibration.crop_shape, calibration.bayer)
        return cls(
            calibration.frame_shape, (), calibration.bayer, True, getattr(calibration, "frame_gamma", None)
        )

    @property
    def plane_shape(self) -> tuple[int, ...]:
        return tuple(size // 2 for size in self.sensor_shape)


class StoredSamples(NamedTuple):
    """One frame as its file holds it."""

    samples: np.ndarray
    max_value: int | None = None  # of full scale, if the file declares it
    bayer: str | None = None
    gamma: float | None = None  # of the encoding, if the file declares it


class CaptureFile:
    """The frames of one file, decoded on demand. Not thread-safe."""

    def __init__(self, path: Path, geometry: SensorGeometry) -> None:
        self.path = path
        self._suffix = path.suffix.lower()
        self._tiff: tifffile.TiffFile | None = None
        self._stack: np.ndarray | None = None
        self._page_indices: Sequence[int] = ()
        try:
            with prefix_errors(path), translate_decode_errors(f"a {path.suffix} file"):
                self.frame_count = self._open(geometry)
        except BaseException:
            self.close()
            raise

    def _open(self, geometry: SensorGeometry) -> int:
        self.path.stat()
        if self._suffix in SINGLE_FRAME_SUFFIXES or (geometry.accepts_rgb and self._suffix in RGB_SUFFIXES):
            return 1
        if self._suffix in TIFF_SUFFIXES:
            self._tiff = tifffile.TiffFile(self.path)
            self._stack = _read_single_page_stack(self._tiff, geometry)
            if self._stack is None:
                self._page_indices = _list_frame_pages(self._tiff)
                return len(self._page_indices)
        elif self._suffix == ".raw":
            self._stack = _map_headerless_file(self.path, geometry.sensor_shape)
        elif self._suffix == ".npy":
            self._stack = _split_frames(np.lib.format.open_memmap(self.path, "r"), geometry)
        elif self._suffix == ".mat":
            self._stack = _split_frames(_read_matlab_array(self.path), geometry)
        else:
            raise FileFormatError(f"is not a supported capture format ({', '.join(CAPTURE_SUFFIXES)})")
        check_pixel_count(math.prod(self._stack.shape[1:]))
        return len(self._stack)

    def read_samples(self, index: int) -> StoredSamples:
        with prefix_errors(self.path), translate_decode_errors(f"a {self.path.suffix} file"):
            if self._tiff is None:
                return (
                    _read_image(self.path)
                    if self._stack is None
                    else StoredSamples(np.array(self._stack[index]))
                )
            if self._stack is None:
                page = self._tiff.pages[self._page_indices[index]].aspage()
                samples = images.decode_tiff_page(page)
            else:
                page = self._tiff.pages.first
                samples = images.apply_tiff_tags(np.array(self._stack[index]), page)
            return StoredSamples(samples, *_read_tiff_metadata(page, self._tiff.pages.first.description))

    def close(self) -> None:
        self._stack = None
        if self._tiff is not None:
            self._tiff.close()


def has_equal_channels(samples: np.ndarray) -> bool:
    """Return whether (height, width, channels) `samples` are a grey image, with or without opaque alpha."""
    if samples.shape[-1] not in (1, 3, 4) or not samples.size:
        return False
    grey, colours, alpha = samples[..., :1], samples[..., :3], samples[..., 3:]
    if alpha.size and (np.any(alpha[0] != alpha[0, 0]) or not np.all(alpha > grey.mean())):
        return False
    return np.array_equal(colours, np.broadcast_to(grey, colours.shape))


def _split_frames(array: np.ndarray, geometry: SensorGeometry) -> np.ndarray:
    """Return `array` with a leading frame axis. A length of 4 means planes unless the shapes rule it out."""
    if array.ndim == 4 and array.shape[2] in (1, 3):  # MATLAB's rows × columns × channels × frames
        return np.moveaxis(array, -1, 0)
    if array.ndim == 4 and array.shape[1] == 1:  # frames × channels × rows × columns
        return array[:, 0]
    if array.ndim != 3:
        return array[None] if array.ndim < 3 else array
    if array.shape[-1] < min(array.shape[:2]):
        is_sensor_sized = array.shape[:2] == geometry.sensor_shape
        is_stack = array.shape[-1] not in (1, 3, PLANE_COUNT) or (
            array.shape[-1] == PLANE_COUNT and is_sensor_sized and not has_equal_channels(array)
        )
        return np.moveaxis(array, -1, 0) if is_stack else array[None]
    shape = array.shape[1:]
    is_float_crop = array.dtype.kind == "f" and shape != geometry.sensor_shape and not geometry.accepts_rgb
    is_planar = len(array) == PLANE_COUNT and (
        is_float_crop or shape in (geometry.crop_shape, geometry.plane_shape)
    )
    return array[None] if is_planar else array


def _map_headerless_file(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    byte_count, pixel_count = path.stat().st_size, math.prod(shape)
    dtype = np.dtype("u1" if byte_count == pixel_count else "<u2")
    if not byte_count or byte_count % (pixel_count * dtype.itemsize):
        raise FileFormatError(
            f"has {byte_count:,} bytes; a headerless {format_shape(shape)} frame has {pixel_count:,} "
            f"at 8 bits or {2 * pixel_count:,} at 16"
        )
    return np.memmap(path, dtype, "r").reshape(-1, *shape)


def _read_matlab_array(path: Path) -> np.ndarray:
    """Return the only image-sized variable of a MATLAB file."""
    variables = read_matlab_fields(path)
    if PSF_FIELD in variables:
        raise FileFormatError("is a calibration, not a capture")
    arrays = [
        array
        for array in variables.values()
        if sum(size >= _MIN_MATLAB_FRAME_SIZE for size in array.shape) >= 2
    ]
    if len(arrays) != 1:
        raise FileFormatError(f"holds {len(arrays)} image-sized variables; a capture has exactly one")
    return arrays[0]


def _read_image(path: Path) -> StoredSamples:
    samples = images.decode_image(path)
    if samples.ndim == 3:
        samples = cv2.cvtColor(samples, cv2.COLOR_BGR2RGB if samples.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)
    with path.open("rb") as file:
        header = file.read(1 << 14).partition(b"IDAT")[0]
    is_concatenated = header.startswith(b"P5") and path.stat().st_size >= 2 * samples.nbytes > len(header)
    if is_concatenated or b"\0\0\0\x08acTL" in header:  # acTL marks an animated PNG
        raise FileFormatError("holds several frames; save them as separate files, or as a TIFF stack")
    if tag := images.RAW_TAG_PATTERN.search(header):
        return StoredSamples(samples, np.iinfo(samples.dtype).max, tag[1].decode() if tag[1] else None)
    if header.startswith(b"P"):
        max_value = images.read_pnm_max_value(path)
        # Libraries write 65535 for every 16-bit array, whatever its range.
        return StoredSamples(samples, max_value if max_value < 65535 else None)
    if samples.dtype == np.uint16 and (chunk := re.search(rb"\0\0\0[\1-\4]sBIT([\x08-\x10])", header)):
        # The standard scales the significant bits up to 16, but some writers leave them in the low bits.
        bit_depth = ord(chunk[1])
        is_unscaled = samples.max() < 2**bit_depth and np.any(samples % 2 ** (16 - bit_depth) > 1)
        return StoredSamples(samples, 2**bit_depth - 1 if is_unscaled else 65535)
    if path.name == "raw.png" and (snapshot_path := path.with_name("snapshot.json")).is_file():
        bayer = json.loads(snapshot_path.read_bytes()).get("bayer")  # snapshots of release 0.4.0 have no tag
        return StoredSamples(
            samples, np.iinfo(samples.dtype).max, bayer if bayer in SENSOR_PATTERNS else None
        )
    return StoredSamples(samples, gamma=_read_gamma(header))


def _read_gamma(header: bytes) -> float | None:
    """Return the gamma of a JPEG, or of a PNG with an sRGB or gAMA chunk."""
    if header.startswith(b"\xff\xd8") or b"\0\0\0\1sRGB" in header:
        return DISPLAY_GAMMA
    chunk = re.search(rb"\0\0\0\x04gAMA(....)", header, re.DOTALL)
    return float(np.clip(1e5 / max(int.from_bytes(chunk[1], "big"), 1), *GAMMA_RANGE)) if chunk else None


def _read_tiff_metadata(page: tifffile.TiffPage, description: str) -> tuple[int | None, str | None]:
    """Return the value of full scale and the Bayer order, each None unless the file declares it."""
    container_max = 2**page.bitspersample - 1
    if page.sampleformat == tifffile.SAMPLEFORMAT.IEEEFP:
        return None, None
    if tag := images.RAW_TAG_PATTERN.search(page.software.encode()):
        return container_max, tag[1].decode() if tag[1] else None
    # Packed samples, a segment of a recording, or a frame of a calibration run.
    if page.bitspersample < 16 or re.match(r'\{.*"(crc32|binned_noise)":', description):
        return container_max, None
    if white_level := page.tags.valueof(_TIFF_WHITE_LEVEL_TAG):
        return int(np.max(white_level)), None
    # OME and Micro-Manager fields and MaxSampleValue default to the container's width, which says nothing.
    text = f"{description} {page.tags.valueof('MicroManagerMetadata', '')}"
    field = re.search(r"\b(?:SignificantBits|BitDepth)\W{1,5}(\d{1,2})\b", text)
    max_value = 2 ** int(field[1]) - 1 if field else int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    return max_value if max_value in (2**bit_depth - 1 for bit_depth in range(8, 16)) else None, None


def _read_single_page_stack(tiff: tifffile.TiffFile, geometry: SensorGeometry) -> np.ndarray | None:
    """Return the frames of a file that stores several under one page, as large ImageJ stacks do, or None."""
    page = tiff.pages.first
    if len(tiff.pages) > 1:
        return None
    is_planar_array = tiff.is_shaped and page.axes == "SYX" and page.shape[1:] == geometry.sensor_shape
    if is_planar_array and not geometry.accepts_rgb:  # tifffile stores 3 or 4 frames as colour planes
        return page.asarray()
    frame_count = (tiff.imagej_metadata or {}).get("images", 1)
    if '"truncated": true' in page.description:  # tifffile's form of the same layout
        frame_count = tiff.series[0].size // page.size
    if frame_count == 1 or not page.is_memmappable:
        return None
    dtype = np.dtype(page.dtype).newbyteorder(tiff.byteorder)
    return np.memmap(tiff.filehandle.path, dtype, "r", page.dataoffsets[0], (frame_count, *page.shape))


def _list_frame_pages(tiff: tifffile.TiffFile) -> Sequence[int]:
    """Return the indices of the pages that are frames, which excludes thumbnails."""
    page_count = len(tiff.pages)
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    if any(tiff.filehandle.read(tiff.tiff.offsetsize)):
        raise FileFormatError(f"truncated after {page_count} frames")
    indices = range(page_count)
    if page_count > 1 and any(tiff.pages[index].aspage().is_reduced for index in (0, -1)):
        return [index for index in indices if not tiff.pages[index].aspage().is_reduced] or indices
    return indices


def is_single_frame_tiff(path: Path) -> bool:
    """Return True if the first directory proves one frame. tifffile takes seconds for thousands of files."""
    with path.open("rb") as file:
        byte_order = _TIFF_BYTE_ORDERS.get(file.read(4))
        if byte_order is None:
            return False
        file.seek(*struct.unpack(byte_order + "I", file.read(4)))
        entries = struct.iter_unpack(
            byte_order + "HHI4s", file.read(12 * struct.unpack(byte_order + "H", file.read(2))[0])
        )
        tags = {
            tag: struct.unpack_from(byte_order + ("H" if kind == 3 else "I"), value)[0]
            for tag, kind, _, value in entries
        }
        frame_bytes = tags.get(256, 0) * tags.get(257, 0) * tags.get(258, 0) // 8  # width, height, bits
        is_planar = tags.get(284) == tifffile.PLANARCONFIG.SEPARATE
        return not is_planar and not any(file.read(4)) and file.seek(0, 2) < 2 * frame_bytes
