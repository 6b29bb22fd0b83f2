"""Raw frame to RGB through the Python interface, against plain equation 8 in the same run."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

import flatview
from flatview.benchmarks.baseline import create_plain_tikhonov
from flatview.benchmarks.inputs import load_frames, simulate_frames
from flatview.benchmarks.timing import Metric, time_function, time_functions
from flatview.inference.models import load_model
from flatview.inference.product import OnnxSeparableProduct
from flatview.io.calibration_file import load_separable_calibration
from flatview.optics.calibration import Calibration
from flatview.optics.svd import NULL_VECTOR_COUNT
from flatview.reconstruct.registry import create_operator
from flatview.reconstruct.tikhonov import TikhonovReconstructor, get_default_weight
from flatview.simulation.masks import create_synthetic_calibration

Methods = dict[str, Callable[[np.ndarray], np.ndarray]]

_OTHER_CAMERAS = {
    "512×640 sensor, scene of 128": ((512, 640), 128),
    "2048×2560 sensor, scene of 512": ((2048, 2560), 512),
}


def run_benchmark(data_directory: Path | None) -> Iterator[Metric]:
    calibration, (frames, label) = load_separable_calibration(), load_frames(data_directory)
    methods = _create_methods(calibration)
    times = _time_methods(methods, frames, duration_s=1.5)
    yield Metric("Plain equation 8", times["plain"], "ms", label)
    yield Metric("Tikhonov", times["tikhonov"], "ms")
    yield Metric("Network", times["network"], "ms", f"on the {load_model().device}, with source removal")
    yield Metric("Tikhonov's speed-up over plain equation 8", times["plain"] / times["tikhonov"], "×")
    yield Metric("The network's speed-up over plain equation 8", times["plain"] / times["network"], "×")
    image_pairs = ([methods[name](raw).ravel() for name in ("plain", "tikhonov")] for raw in frames)
    correlation = min(np.corrcoef(pair)[0, 1] for pair in image_pairs)
    yield Metric("Tikhonov's correlation with plain equation 8", correlation, "", "lowest")

    peak_gflops = _measure_peak_gflops()
    yield Metric("This computer's matrix-multiply limit", peak_gflops, "GFLOP/s", "float32, in ONNX Runtime")
    utilization = _count_tikhonov_mflop(calibration) / times["tikhonov"] / peak_gflops
    yield Metric("Tikhonov's fraction of that limit", 100 * utilization, "%")
    for label, (sensor_shape, scene_size) in _OTHER_CAMERAS.items():
        calibration = create_synthetic_calibration(1, sensor_shape, scene_size, angle=0.5)
        times = _time_methods(_create_methods(calibration), simulate_frames(calibration), duration_s=0.3)
        for name in ("tikhonov", "network"):
            note = f"{times['plain'] / times[name]:.0f}× plain equation 8; simulated"
            yield Metric(f"{name.capitalize()}, {label}", times[name], "ms", note)


def _create_methods(calibration: Calibration) -> Methods:
    plain = create_plain_tikhonov(calibration, get_default_weight(create_operator(calibration)))
    return {
        "plain": plain,
        **{name: flatview.reconstructor(name, calibration) for name in ("tikhonov", "network")},
    }


def _time_methods(methods: Methods, frames: Sequence[np.ndarray], duration_s: float) -> dict[str, float]:
    functions = {name: map(method, itertools.cycle(frames)).__next__ for name, method in methods.items()}
    return time_functions(functions, duration_s)


def _measure_peak_gflops(size: int = 1024) -> float:
    matrix, product = np.ones((1, size, size), np.float32), OnnxSeparableProduct()
    return 4 * size**3 / 1e6 / time_function(lambda: product(matrix, matrix, matrix))


def _count_tikhonov_mflop(calibration: Calibration) -> float:
    """Return the operations of its four matrix products, for four planes."""
    (crop_height, crop_width), (height, width) = calibration.crop_shape, calibration.scene_shape
    left_rank, right_rank = TikhonovReconstructor(create_operator(calibration)).ranks
    projection = (right_rank + NULL_VECTOR_COUNT) * crop_height * (crop_width + left_rank + NULL_VECTOR_COUNT)
    return 8 * (projection + left_rank * width * (right_rank + height)) / 1e6
