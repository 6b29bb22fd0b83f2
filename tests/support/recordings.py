"""Small recordings of random pixels."""

from contextlib import closing

import numpy as np

from flatview.io.recording.schema import CameraRecord, RecordingHeader
from flatview.io.recording.writer import RecordingWriter
from flatview.optics.calibration import Calibration
from flatview.optics.frame import CameraSettings, RawFrame

SHAPE = (12, 16)


def create_pixels(index, shape=SHAPE):
    return np.random.default_rng(index).integers(2**16, size=shape, dtype=np.uint16)


def create_test_frame(index, shape=SHAPE):
    """Return frame `index` of a 50 fps stream."""
    settings = CameraSettings(8.0, 1.5, 50.0)
    return RawFrame(create_pixels(index, shape), index, settings, "BGGR", index / 50, index / 50)


def create_header(shape=SHAPE, bayer="BGGR", **fields):
    camera = CameraRecord(kind="camera", model="Test", serial="7", shape=shape, bayer=bayer)
    return RecordingHeader(camera=camera, **fields)


def create_minimal_calibration(seed=0):
    """Return a calibration with the smallest matrices that the file format accepts."""
    return Calibration(*np.random.default_rng(seed).standard_normal((2, 4, 16, 16), np.float32))


def write_recording(directory, frame_count=5, **header_fields):
    header = create_header(**header_fields)
    with closing(RecordingWriter(directory, header, create_minimal_calibration())) as writer:
        for index in range(frame_count):
            writer.write_frame(create_test_frame(index))
    return directory
