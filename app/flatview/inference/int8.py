"""The choice between a model and its int8 version, which is a second file beside it."""

import hashlib
import os
import platform
import timeit
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import onnxruntime

from flatview.utils.directories import get_cache_directory
from flatview.utils.errors import ParameterError

SOURCE_HASH_KEY = "source_sha256"  # in the int8 file: the hash of the model that it was derived from
SWITCH_VARIABLE = "FLATVIEW_INT8"
# The last output of an int8 model is its largest activation over the calibrated range. Beyond this, as with a
# bright point in the image, saturation costs tenths of a decibel.
MAX_LOAD = 1.5
_MIN_SPEED_UP = 1.1
_TRIAL_COUNT = 5


def get_int8_path(path: Path) -> Path:
    return path.with_name(f"{path.stem}.int8.onnx")


def should_use_int8(run_float32: Callable[[], object], run_int8: Callable[[], object]) -> bool:
    """Return the value of SWITCH_VARIABLE if it is set, and otherwise whether int8 is faster here.

    The timing's result is stored for this computer and runtime, so that all later runs give the same images.
    """
    if value := os.environ.get(SWITCH_VARIABLE):
        if value not in ("0", "1"):
            raise ParameterError(f"{SWITCH_VARIABLE} is {value!r}; expected 0 or 1")
        return value == "1"
    identity = repr((platform.node(), platform.machine(), onnxruntime.__version__))
    path = get_cache_directory() / f"precision-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.txt"
    with suppress(OSError):
        if (stored := path.read_bytes()) in (b"int8", b"float32"):
            return stored == b"int8"
    trials = [[timeit.timeit(run, number=1) for run in (run_float32, run_int8)] for _ in range(_TRIAL_COUNT)]
    float32_time, int8_time = map(min, zip(*trials, strict=True))
    is_faster = float32_time > _MIN_SPEED_UP * int8_time
    with suppress(OSError):  # without a writable cache, each run repeats the timing
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"int8" if is_faster else b"float32")
    return is_faster
