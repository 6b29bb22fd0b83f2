"""The paper's methods from raw frame to RGB: total variation, and its network beside the bundled one."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import flatview
from flatview.benchmarks.inputs import simulate_frames
from flatview.benchmarks.timing import Metric, time_function, time_functions
from flatview.inference.models import load_model
from flatview.io.calibration_file import load_separable_calibration


def run_benchmark(data_directory: Path | None) -> Iterator[Metric]:
    calibration = load_separable_calibration()
    raw = simulate_frames(calibration)[0]
    yield Metric("Total variation", time_function(partial(flatview.reconstructor("tv"), raw), 2), "ms")
    if not find_spec("torch"):
        return
    from flatview.training.networks.baseline import create_eager_flatnet

    paper, bundled = create_eager_flatnet(calibration), flatview.reconstructor("network")
    times = time_functions({"paper": partial(paper, raw), "bundled": partial(bundled, raw)}, 5, round_count=5)
    yield Metric("The paper's network", times["paper"], "ms", "59 M weights in eager torch, on the CPU")
    yield Metric("The bundled network", times["bundled"], "ms", f"on the {load_model().device}")
    yield Metric("The bundled network's speed-up", times["paper"] / times["bundled"], "×")
