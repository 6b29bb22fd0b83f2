"""Image files: RGB images, and raw frames that carry their pixel scale and Bayer order."""

import re
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image
from tifffile import PHOTOMETRIC

from flatview.io.png import encode_png
from flatview.optics.frame import Frame, PlanarFrame
from flatview.utils.errors import FileFormatError, OutputPathError, prefix_errors, translate_decode_errors
from flatview.utils.images import to_float32, to_uint8
from flatview.utils.output import KEEP_EXISTING, OutputGuard, write_atomically

TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", *TIFF_SUFFIXES, ".bmp", ".webp", ".pgm", ".ppm")
RAW_IMAGE_SUFFIXES = (".png", *TIFF_SUFFIXES, ".pgm", ".npy")
MAX_PIXELS = 80_000_000
_ASCII_PNM_MAGIC_NUMBERS = (b"P2", b"P3")
# The text that write_raw_image stores: a PNG or PGM comment, or the Software tag of a TIFF.
RAW_TAG_PATTERN = re.compile(rb"flatview bit_depth=16(?: bayer=(BGGR|GBRG|GRBG|RGGB|MONO))?")


def check_pixel_count(pixel_count: int) -> None:
    if pixel_count > MAX_PIXELS:
        raise FileFormatError(f"declares {pixel_count:,} pixels; the limit is {MAX_PIXELS:,}")


def decode_image(path: Path, flags: int = cv2.IMREAD_UNCHANGED) -> np.ndarray:
    """Return the stored samples, in OpenCV's channel order."""
    # Pillow checks the size and the checksums without decoding, but cannot read 16-bit colour.
    with translate_decode_errors("an image"), Image.open(path) as header:
        check_pixel_count(header.width * header.height)
        header.verify()
    data = path.read_bytes()
    if data.startswith(_ASCII_PNM_MAGIC_NUMBERS):
        data += b"\n"  # OpenCV requires whitespace after the last sample
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if image is None:
        raise FileFormatError("truncated or damaged")
    return image


def decode_tiff_page(page: tifffile.TiffPage) -> np.ndarray:
    """Return the samples of `page` with the channel axis last, upright, and with zero as black."""
    check_pixel_count(page.size // page.samplesperpixel)
    samples = page.asarray()
    return apply_tiff_tags(np.moveaxis(samples, 0, -1) if page.axes == "SYX" else samples, page)


def apply_tiff_tags(samples: np.ndarray, page: tifffile.TiffPage) -> np.ndarray:
    """Apply the PhotometricInterpretation and Orientation tags of `page`, which tifffile only reports."""
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        samples = (1 if samples.dtype.kind == "f" else 2**page.bitspersample - 1) - samples
    is_transposed, flip = divmod(page.tags.valueof("Orientation", 1) - 1, 4)
    samples = samples.swapaxes(0, 1) if is_transposed > 0 else samples
    return np.flip(samples, [(), (1,), (0, 1), (0,)][flip]) if is_transposed >= 0 else samples


def read_image(path: Path) -> np.ndarray:
    """Return float32 RGB in [0, 1], shape (height, width, 3). No tone curve is undone."""
    return to_float32(read_image_samples(path))


def read_image_samples(path: Path) -> np.ndarray:
    """Return RGB in the stored type if the samples span its range, and otherwise as float32 in [0, 1]."""
    with prefix_errors(path), translate_decode_errors("an image"):
        rgb, max_value = _decode_rgb(path)
    if max_value is None or (rgb.dtype.kind == "u" and max_value == np.iinfo(rgb.dtype).max):
        return np.ascontiguousarray(rgb)
    return np.multiply(rgb, 1 / max_value, dtype=np.float32, order="C")


def _decode_rgb(path: Path) -> tuple[np.ndarray, int | None]:
    """Return RGB samples, and their value of full scale if the header states it."""
    if path.suffix.lower() in TIFF_SUFFIXES:
        with tifffile.TiffFile(path) as tiff:
            page = tiff.pages.first
            if page.photometric <= PHOTOMETRIC.RGB:  # OpenCV converts palette, CMYK and YCbCr pages
                samples = np.atleast_3d(decode_tiff_page(page))
                rgb = samples[..., :3] if samples.shape[2] > 2 else samples[..., [0, 0, 0]]
                return rgb, 1 if rgb.dtype.kind == "f" else 2 ** (
                    page.bitspersample - (rgb.dtype.kind == "i")
                ) - 1
    rgb = cv2.cvtColor(decode_image(path, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH), cv2.COLOR_BGR2RGB)
    return rgb, read_pnm_max_value(path) if path.suffix.lower() in (".pgm", ".ppm") else None


def read_pnm_max_value(path: Path) -> int:
    """Return the value of full scale among the samples that `decode_image` gives for a PGM or PPM file."""
    with path.open("rb") as file:
        magic_number, _, _, max_value = re.sub(rb"#[^\r\n]*", b"", file.read(1 << 16)).split(maxsplit=4)[:4]
    # OpenCV rescales only 8-bit samples in ASCII.
    return max(int(max_value), 255 if magic_number in _ASCII_PNM_MAGIC_NUMBERS else 1)


def write_image(path: Path, image: np.ndarray, guard: OutputGuard = KEEP_EXISTING) -> None:
    """Write an RGB or grey image. Floats in [0, 1] become 8 bits; uint8 and uint16 are stored exactly."""
    suffix = path.suffix.lower()
    if suffix not in IMAGE_SUFFIXES:
        raise OutputPathError(f"{path}: is not an image file name; expected a suffix such as .png")
    samples = image if image.dtype == np.uint16 else to_uint8(image)
    if suffix == ".pgm" and samples.ndim == 3:
        raise OutputPathError(f"{path}: PGM cannot hold a colour image; use .png")
    with write_atomically(path, guard) as temporary_path:
        if suffix == ".png":
            temporary_path.write_bytes(encode_png(samples))
        else:
            bgr = cv2.cvtColor(samples, cv2.COLOR_RGB2BGR) if samples.ndim == 3 else samples
            temporary_path.write_bytes(cv2.imencode(suffix, bgr)[1].data)


def get_raw_suffix(frame: Frame) -> str:
    """Return ".png" if 16 unsigned bits can hold `frame`, and ".npy" for planes or values outside [0, 1]."""
    raw = frame.raw
    return (
        ".png"
        if not isinstance(frame, PlanarFrame) and (raw.dtype == np.uint16 or 0 <= raw.min() <= raw.max() <= 1)
        else ".npy"
    )


def write_raw_image(
    path: Path, frame: Frame, guard: OutputGuard = KEEP_EXISTING, description: str | None = None
) -> None:
    """Write `frame` so that `open_frames` restores its pixel scale and, except from .npy, its Bayer order.

    PNG, PGM and uncompressed TIFF hold 16 bits, and .npy holds float32 in units of full scale.
    `description` is the ImageDescription of a TIFF.
    """
    suffix, raw = path.suffix.lower(), frame.raw
    suffixes: tuple[str, ...] = RAW_IMAGE_SUFFIXES if get_raw_suffix(frame) == ".png" else (".npy",)
    suffixes = tuple(each for each in suffixes if each != ".pgm" or raw.ndim == 2)
    if suffix not in suffixes:
        raise OutputPathError(f"{path}: cannot hold this raw frame; use {', '.join(suffixes)}")
    if suffix != ".npy" and raw.dtype != np.uint16:
        raw = (raw * 65535 + 0.5).astype(np.uint16)
    tag = b"flatview bit_depth=16" + (f" bayer={frame.bayer}".encode() if frame.bayer else b"")
    with write_atomically(path, guard) as temporary_path, temporary_path.open("wb") as file:
        if suffix == ".npy":
            np.save(file, to_float32(raw))
        elif suffix == ".png":
            file.write(encode_png(raw, tag))
        elif suffix == ".pgm":
            file.write(b"P5\n# %b\n%d %d\n65535\n" % (tag, raw.shape[1], raw.shape[0]))
            file.write(raw.astype(">u2").tobytes())
        else:
            tifffile.imwrite(file, raw, description=description, software=tag, metadata=None)
