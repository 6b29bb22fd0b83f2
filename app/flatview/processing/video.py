"""Video encoding: H.264 in MP4, VP9 in WebM, and GIF."""

import itertools
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

from flatview.utils.errors import FileFormatError
from flatview.utils.output import KEEP_EXISTING, OutputGuard, write_atomically

# sRGB pixels in the BT.601 matrix, which is also what decoders that ignore these tags assume.
_COLOUR_TAGS = {
    "colorspace": "smpte170m",
    "color_primaries": "bt709",
    "color_trc": "iec61966-2-1",
    "color_range": "tv",
}
_ENCODERS = {
    ".mp4": ("libx264", {"crf": "18", "preset": "veryfast"} | _COLOUR_TAGS),
    ".webm": (
        "libvpx-vp9",
        {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "6", "row-mt": "1"} | _COLOUR_TAGS,
    ),
    ".gif": ("gif", {}),
}
VIDEO_SUFFIXES = tuple(_ENCODERS)
_TICKS_PER_SECOND = 90_000
_PALETTE_STRIDE = 8  # in pixels; a palette from all of them is slow to compute
_MIN_GIF_CENTISECONDS = 2  # browsers slow shorter frames down to 10

TimedImage = tuple[float, np.ndarray]


def write_video(
    path: Path, images: Iterable[TimedImage], fps: float, guard: OutputGuard = KEEP_EXISTING
) -> None:
    """Encode pairs of increasing seconds and uint8 RGB of even height and width, by the suffix of `path`.

    `fps` is the nominal rate. Each image shows until the next one's time. A failure leaves no file.
    """
    suffix = path.suffix.lower()
    codec, options = _ENCODERS[suffix]
    frames = _create_gif_frames(images) if suffix == ".gif" else _create_yuv_frames(images)
    first_frame = next(frames, None)
    if first_frame is None:
        raise FileFormatError("none of the selected frames could be read")
    container_options = {"movflags": "+faststart"} if suffix == ".mp4" else {}
    with (
        write_atomically(path, guard) as temporary_path,
        av.open(str(temporary_path.absolute()), "w", suffix[1:], container_options) as container,
    ):
        stream = container.add_stream(codec, Fraction(fps).limit_denominator(1001), dict(options))
        assert isinstance(stream, av.VideoStream)
        encoder = stream.codec_context
        encoder.width, encoder.height = first_frame.width, first_frame.height
        encoder.pix_fmt, encoder.time_base = first_frame.format.name, first_frame.time_base
        for frame in itertools.chain([first_frame], frames, [None]):
            container.mux(stream.encode(frame))


def _create_yuv_frames(images: Iterable[TimedImage]) -> Iterator[av.VideoFrame]:
    for time, rgb in images:
        frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
        frame.pts, frame.time_base = round(time * _TICKS_PER_SECOND), Fraction(1, _TICKS_PER_SECOND)
        yield frame.reformat(format="yuv420p", dst_colorspace="ITU601", dst_color_range="MPEG")


def _create_gif_frames(images: Iterable[TimedImage]) -> Iterator[av.VideoFrame]:
    """Yield frames with a palette each, and skip those that would show too briefly."""
    next_timestamp = 0
    for time, rgb in images:
        if (timestamp := round(time * 100)) >= next_timestamp:
            next_timestamp = timestamp + _MIN_GIF_CENTISECONDS
            sample = Image.fromarray(rgb[::_PALETTE_STRIDE, ::_PALETTE_STRIDE])
            indexed = Image.fromarray(rgb).quantize(palette=sample.quantize())
            palette = np.full((256, 4), 255, np.uint8)  # ARGB
            colours = np.reshape(indexed.getpalette() or [], (-1, 3))
            palette[: len(colours), 1:] = colours
            frame = av.VideoFrame.from_ndarray((np.asarray(indexed), palette), "pal8")
            frame.pts, frame.time_base = timestamp, Fraction(1, 100)
            yield frame
