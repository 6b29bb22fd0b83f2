"""PNG encoder on ISA-L's deflate, which takes half the CPU time of libpng's fastest compression or less."""

import struct

import numpy as np
from isal import isal_zlib

_COLOUR_TYPES = {(): 0, (3,): 2}  # by channel shape
_FILTER_UP = 2
_MAX_CHUNK_BYTES = 1 << 20  # some readers refuse a chunk of 8 MB


def encode_png(samples: np.ndarray, comment: bytes = b"") -> bytes:
    """Encode uint8 or uint16 `samples`, shape (height, width) or (height, width, 3)."""
    height, width = samples.shape[:2]
    rows = np.ascontiguousarray(samples, samples.dtype.newbyteorder(">")).reshape(height, -1).view(np.uint8)
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[0, 1:] = _FILTER_UP, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    compressed = isal_zlib.compress(filtered.data, 1)
    colour_type = _COLOUR_TYPES[samples.shape[2:]]
    chunks = [b"IHDR" + struct.pack(">2I5B", width, height, 8 * samples.itemsize, colour_type, 0, 0, 0)]
    if comment:
        chunks.append(b"tEXtComment\0" + comment)
    for start in range(0, len(compressed), _MAX_CHUNK_BYTES):
        chunks.append(b"IDAT" + compressed[start : start + _MAX_CHUNK_BYTES])
    parts = [b"\x89PNG\r\n\x1a\n"]
    for chunk in (*chunks, b"IEND"):
        parts += struct.pack(">I", len(chunk) - 4), chunk, struct.pack(">I", isal_zlib.crc32(chunk))
    return b"".join(parts)
