"""Raw frames to both displayed images through the compiled graph, copies included."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np

import flatview
from flatview.benchmarks.inputs import load_frames
from flatview.benchmarks.timing import Metric, time_function


def run_benchmark(data_directory: Path | None) -> Iterator[Metric]:
    frames, label = load_frames(data_directory)
    for batch_size in (1, 8):
        start_time = perf_counter()
        graph = flatview.compile_graph(frames[0], batch_size=batch_size)
        yield Metric(f"Compiling for a batch of {batch_size}", perf_counter() - start_time, "s")
        batch = np.stack([frames[index % len(frames)] for index in range(batch_size)])
        frame_ms = time_function(partial(graph, batch), 2) / batch_size
        yield Metric(
            f"One frame in a batch of {batch_size}", frame_ms, "ms", f"on the {graph.device}; {label}"
        )
