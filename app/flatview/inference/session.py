"""An ONNX Runtime session on CUDA where a trial run succeeds, and otherwise on the CPU."""

import contextlib
import ctypes.util
import hashlib
import io
import logging
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from importlib import resources
from pathlib import Path
from typing import Literal, TypeVar, get_args

import numpy as np
import onnxruntime
from onnxruntime import InferenceSession, OrtValue

from flatview.inference.int8 import MAX_LOAD, SOURCE_HASH_KEY, get_int8_path, should_use_int8
from flatview.utils.errors import (
    FileFormatError,
    ParameterError,
    format_error,
    prefix_errors,
    translate_decode_errors,
)
from flatview.utils.threads import get_default_thread_count

logger = logging.getLogger(__name__)

METADATA_KEY = "flatview"
MAX_MODEL_BYTES = 2**31
_CUDA_PROVIDER, _CPU_PROVIDER = "CUDAExecutionProvider", "CPUExecutionProvider"
_LOG_LEVEL_FATAL = 4
_TRIAL_AXIS_SIZE = 64

T = TypeVar("T")
Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["float32", "float16", "int8"]
ResidentInputs = Mapping[str, OrtValue]

onnxruntime.disable_telemetry_events()  # the Windows backend ignores ORT_DISABLE_TELEMETRY


def get_bundled_model_path(name: str) -> Path:
    return Path(str(resources.files("flatview.models") / name))


def is_cuda_driver_installed() -> bool:
    """Return whether CUDA is worth trying. ONNX Runtime lists its provider even without a GPU."""
    driver_name = "nvcuda" if sys.platform == "win32" else "cuda"
    return _CUDA_PROVIDER in onnxruntime.get_available_providers() and bool(
        ctypes.util.find_library(driver_name)
    )


def check_device(device: str) -> None:
    """Raise ParameterError if `device` is unknown, or is "cuda" on a machine without it."""
    if device not in get_args(Device):
        raise ParameterError(f"device is {device!r}; expected one of {', '.join(get_args(Device))}")
    if device == "cuda" and not is_cuda_driver_installed():
        raise ParameterError(
            "device is 'cuda', but there is no NVIDIA driver or no CUDA build of ONNX Runtime"
        )


@cache
def _get_cuda_executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "cuda")


def call_on_device(device: str, function: Callable[[], T]) -> T:
    """Call `function`, for "CUDA" on the one thread that uses it.

    A captured CUDA graph belongs to its thread, and a call from another thread would abort a capture.
    """
    return _get_cuda_executor().submit(function).result() if device == "CUDA" else function()


def create_session(
    content: bytes, thread_count: int | None, cuda_options: Mapping[str, str] | None = None
) -> InferenceSession:
    """Return a session on the CPU or, given the options of that provider, on CUDA."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count or get_default_thread_count()
    options.log_severity_level = _LOG_LEVEL_FATAL
    # Threads that spin between runs would take the cores from capture and drawing.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers: list[str | tuple[str, Mapping[str, str]]] = [_CPU_PROVIDER]
    if cuda_options is not None:
        providers.insert(0, (_CUDA_PROVIDER, cuda_options))
        with contextlib.redirect_stdout(io.StringIO()):
            onnxruntime.preload_dlls()
    # The runtime's own fallback prints to stdout, which is reserved for results.
    session = InferenceSession(content, options, providers, enable_fallback=False)
    if cuda_options is not None and _CUDA_PROVIDER not in session.get_providers():
        raise RuntimeError("the CUDA provider did not load")
    return session


class OnnxModel:
    """A loaded ONNX file. `run` may be called from several threads.

    With `reduced_precision`, CUDA convolves in float16 until an output is not finite, and the CPU runs the
    model's int8 version if it has one and that is faster. Inputs that saturate int8 fall back to float32.

    Attributes:
        content: the serialized float32 model.
        precision: that of the convolutions.
    """

    def __init__(
        self,
        path: Path,
        thread_count: int | None = None,
        device: Device = "auto",
        reduced_precision: bool = False,
    ) -> None:
        check_device(device)
        self.path, self._thread_count = path, thread_count
        self.content, self._session = self._load_file(path)
        self.metadata: str = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "")
        self.sha256 = hashlib.sha256(self.content).hexdigest()
        self.input_shapes = {node.name: tuple(node.shape) for node in self._session.get_inputs()}
        self.precision: Precision = "float32"
        self._int8_session: InferenceSession | None = None
        if device != "cpu" and is_cuda_driver_installed():
            try:
                self._select_cuda("float16" if reduced_precision else "float32")
            except Exception as error:
                message = f"CUDA failed a trial run ({format_error(error)[:200]})"
                if device == "cuda":
                    raise ParameterError(message) from error
                logger.warning("%s, so %s runs on the CPU.", message, path.name)
        if reduced_precision and self.device == "CPU" and get_int8_path(path).is_file():
            self._select_int8()

    @property
    def device(self) -> str:
        """The device in use: "CUDA" or "CPU"."""
        return "CUDA" if self._session.get_providers()[0] == _CUDA_PROVIDER else "CPU"

    def upload(self, inputs: Mapping[str, np.ndarray]) -> ResidentInputs:
        """Copy constant inputs to the device, for use in `run`."""
        copy = partial(OrtValue.ortvalue_from_numpy, device_type=self.device.lower())
        return call_on_device(self.device, lambda: {name: copy(array) for name, array in inputs.items()})

    def run(
        self,
        inputs: Mapping[str, np.ndarray],
        resident_inputs: ResidentInputs | None = None,
        allow_int8: bool = True,
    ) -> list[np.ndarray]:
        """Return the outputs. Traced inputs add the model to their graph, and give traced outputs."""
        if graph := getattr(next(iter(inputs.values())), "graph", None):
            constants = {name: value.numpy() for name, value in (resident_inputs or {}).items()}
            return graph.add_model(self._serialize(self.precision), {**inputs, **constants})
        precision, all_inputs = self.precision, {**inputs, **(resident_inputs or {})}
        if allow_int8 and self._int8_session:
            *outputs, load = self._int8_session.run(None, all_inputs)
            if load <= MAX_LOAD:
                return outputs
        outputs = call_on_device(self.device, partial(self._session.run, None, all_inputs))
        if precision == "float16" and not all(np.isfinite(output).all() for output in outputs):
            logger.info("%s overflows float16, so it continues in float32", self.path.name)
            self._select_cuda("float32")
            return self.run(inputs, resident_inputs)
        return outputs

    def _load_file(self, path: Path) -> tuple[bytes, InferenceSession]:
        with prefix_errors(path), translate_decode_errors("an ONNX model"):
            if path.stat().st_size > MAX_MODEL_BYTES:
                raise FileFormatError("is larger than the limit of 2 GB for a model")
            content = path.read_bytes()
            return content, create_session(content, self._thread_count)

    def _serialize(self, precision: Precision) -> bytes:
        from flatview.inference.precision import convert_to_half_precision  # slow to import

        return convert_to_half_precision(self.content) if precision == "float16" else self.content

    def _select_cuda(self, precision: Precision) -> None:
        create = partial(create_session, self._serialize(precision), self._thread_count, {})
        session = call_on_device("CUDA", create)
        call_on_device(
            "CUDA", partial(self._run_trial, session)
        )  # cuDNN loads lazily, so only a run tests it
        self._session, self.precision = session, precision

    def _select_int8(self) -> None:
        _, session = self._load_file(get_int8_path(self.path))
        is_current = session.get_modelmeta().custom_metadata_map.get(SOURCE_HASH_KEY) == self.sha256
        if is_current and should_use_int8(
            *(partial(self._run_trial, item) for item in (self._session, session))
        ):
            self._int8_session, self.precision = session, "int8"

    def _run_trial(self, session: InferenceSession) -> None:
        inputs = {
            name: np.ones([size if isinstance(size, int) else _TRIAL_AXIS_SIZE for size in shape], np.float32)
            for name, shape in self.input_shapes.items()
        }
        session.run(None, inputs)
