"""Classic TIFF, written so that a crash never exposes a partial page.

A page is its pixels, its image file directory (IFD) and its description, in that order. Only when all three
are in the file does one aligned four-byte write link the page to its predecessor. TIFF libraries link first.
"""

import io
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

MAX_SEGMENT_BYTES = 1_900_000_000  # some readers take offsets as signed
FIRST_PAGE_OFFSET = 16
LINK_BYTES = 4
_MAX_DESCRIPTION_BYTES = 1024
_ASCII, _SHORT, _LONG = 2, 3, 4
_IFD_BYTES = 2 + 10 * 12


@dataclass(frozen=True)
class PageLayout:
    """The byte offsets of the parts of a page whose pixels start at `offset`."""

    offset: int
    shape: tuple[int, ...]  # (height, width), or (height, width, 3) for RGB
    description: bytes = b""

    @property
    def pixels_end(self) -> int:
        return self.offset + 2 * math.prod(self.shape)

    @property
    def _bit_depths(self) -> bytes:
        """The BitsPerSample of an RGB page, which do not fit in their tag and so precede the IFD."""
        return struct.pack("<3H", 16, 16, 16) if len(self.shape) == 3 else b""

    @property
    def link_offset(self) -> int:
        """The position of the next IFD's offset, aligned so that writing it is atomic."""
        return _round_up(self.pixels_end + len(self._bit_depths) + _IFD_BYTES, LINK_BYTES)

    @property
    def ifd_offset(self) -> int:
        return self.link_offset - _IFD_BYTES

    @property
    def end(self) -> int:
        return _round_up(self.link_offset + LINK_BYTES + len(self.description) + 1, 16)

    def encode_file_header(self) -> bytes:
        """Return the header of a file that starts with this page."""
        return struct.pack("<2sHI", b"II", 42, self.ifd_offset).ljust(FIRST_PAGE_OFFSET, b"\0")

    def encode_trailer(self, next_ifd_offset: int = 0) -> bytes:
        """Return the bytes between the pixels and the end of the page."""
        height, width, sample_count = (*self.shape, 1)[:3]
        is_rgb = sample_count == 3
        tags = (
            (256, _LONG, 1, width),
            (257, _LONG, 1, height),
            (258, _SHORT, sample_count, self.ifd_offset - len(self._bit_depths) if is_rgb else 16),
            (259, _SHORT, 1, 1),  # Compression: none
            (262, _SHORT, 1, 2 if is_rgb else 1),  # PhotometricInterpretation: RGB, or zero is black
            (270, _ASCII, len(self.description) + 1, self.link_offset + LINK_BYTES),
            (273, _LONG, 1, self.offset),  # StripOffsets
            (277, _SHORT, 1, sample_count),  # SamplesPerPixel
            (278, _LONG, 1, height),  # RowsPerStrip
            (279, _LONG, 1, self.pixels_end - self.offset),  # StripByteCounts
        )
        ifd = struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", *tag) for tag in tags)
        trailer = (
            self._bit_depths.rjust(self.ifd_offset - self.pixels_end, b"\0")
            + ifd
            + struct.pack("<I", next_ifd_offset)
        )
        return (trailer + self.description).ljust(self.end - self.pixels_end, b"\0")


def _round_up(position: int, multiple: int) -> int:
    return -(-position // multiple) * multiple


def iterate_pages(path: Path, shape: tuple[int, ...], byte_count: int) -> Iterator[PageLayout]:
    """Yield the complete pages in the first `byte_count` bytes of a segment."""
    page = PageLayout(FIRST_PAGE_OFFSET, shape)
    with path.open("rb") as file:
        while True:
            file.seek(page.link_offset + LINK_BYTES)
            page = PageLayout(page.offset, shape, file.read(_MAX_DESCRIPTION_BYTES).partition(b"\0")[0])
            if page.end > byte_count:
                return
            yield page
            page = PageLayout(page.end, shape)


def write_all(file: io.FileIO, data: bytes | memoryview) -> None:
    """Write all of `data`. An unbuffered write may be partial, for example on a disk that is filling."""
    view = memoryview(data).cast("B")
    while view:
        view = view[file.write(view) :]


class SegmentWriter:
    """Appends pages to one TIFF file, which gets its final name once it holds a complete page."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.page_count = 0
        self._last_page: PageLayout | None = None  # the last committed one
        self._temporary_path = path.with_name(f".{path.stem}.partial")
        self._file = io.FileIO(self._temporary_path, "x")

    @property
    def end(self) -> int:
        return self._last_page.end if self._last_page else FIRST_PAGE_OFFSET

    def append_page(self, page: PageLayout, pixels: np.ndarray) -> None:
        """Write and link `page`. Unless `commit_page` follows, `close` removes it again."""
        if self._last_page is None:
            write_all(self._file, page.encode_file_header())
        self._file.seek(page.offset)
        write_all(self._file, pixels.data)
        write_all(self._file, page.encode_trailer())
        if self._last_page is None:
            self._file.close()  # Windows cannot rename an open file
            self._file = io.FileIO(self._temporary_path.rename(self.path), "r+")
        else:
            self._write_link(self._last_page, page.ifd_offset)

    def commit_page(self, page: PageLayout) -> None:
        self._last_page = page
        self.page_count += 1

    def _write_link(self, page: PageLayout, next_ifd_offset: int) -> None:
        self._file.seek(page.link_offset)
        write_all(self._file, struct.pack("<I", next_ifd_offset))

    def close(self) -> None:
        with self._file:
            if self._last_page:
                self._write_link(self._last_page, 0)
                self._file.truncate(self._last_page.end)
        if not self._last_page:
            Path(str(self._file.name)).unlink(missing_ok=True)  # under its temporary or its final name
