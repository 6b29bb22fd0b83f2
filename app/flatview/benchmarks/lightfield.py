"""A coded image to 49 views, refocusing, and the memory that a full frame needs."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from skimage.data import astronaut

from flatview.benchmarks.timing import Metric, profile_command, time_function
from flatview.io.images import write_image
from flatview.lightfield.model import LightFieldModel
from flatview.lightfield.render import FULL_APERTURE_RADIUS, PreviewRenderer, VirtualLens, render_image
from flatview.utils.images import resize_image

_LENS = VirtualLens(radius=FULL_APERTURE_RADIUS, focus=0.37)


def run_benchmark(data_directory: Path | None) -> Iterator[Metric]:
    reconstruct = LightFieldModel().reconstruct_light_field
    small, large = resize_image(astronaut(), (256, 256)), resize_image(astronaut(), (1024, 1280))
    yield Metric("49 views of 256×256", time_function(partial(reconstruct, small), 2), "ms")
    yield Metric(
        "Refocus 256×256", time_function(partial(render_image, reconstruct(small).views, _LENS)), "ms"
    )
    start_time = time.perf_counter()
    views = reconstruct(large).views
    yield Metric("49 views of 1024×1280", time.perf_counter() - start_time, "s")
    preview = PreviewRenderer(views)
    yield Metric("Refocus 1024×1280, preview", time_function(partial(preview.render_image, _LENS)), "ms")
    yield Metric("Refocus 1024×1280, in full", time_function(partial(render_image, views, _LENS)), "ms")
    with TemporaryDirectory(prefix="flatview-bench-") as name:
        write_image(path := Path(name) / "coded.png", large)
        arguments = "lightfield", "reconstruct", path, "--out", Path(name) / "views"
        peak_mb = max(profile_command(*arguments, sample_interval_s=0.005).memory_mb)
    yield Metric("Peak memory at 1024×1280", peak_mb / 1000, "GB", "the whole reconstruct command")
