"""The other functions and commands, on simulated cameras of three sizes."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import flatview
from flatview.benchmarks.inputs import write_frames
from flatview.benchmarks.timing import Metric, profile_command, time_function
from flatview.optics.calibration import Calibration
from flatview.simulation.masks import create_synthetic_calibration
from flatview.simulation.scenes import EdgeScene
from flatview.simulation.sensor import simulate_capture

_CAMERAS = (((512, 640), 128), ((1024, 1280), 256), ((2048, 2560), 512))
_FRAME_COUNT = 30


def run_benchmark(data_directory: Path | None) -> Iterator[Metric]:
    for (height, width), scene_size in _CAMERAS:
        calibration = create_synthetic_calibration(3, (height, width), scene_size)
        yield from _time_camera(calibration, f"{height}×{width} sensor")


def _time_camera(calibration: Calibration, label: str) -> Iterator[Metric]:
    scene = EdgeScene()
    light = scene.render(scene.get_state(0, 0), calibration.scene_shape)
    frames = [simulate_capture(light, calibration, seed=seed) for seed in range(3)]
    create = partial(flatview.reconstructor, calibration=calibration)
    operator, planes = (
        flatview.create_operator(calibration),
        flatview.preprocess_frame(frames[0], calibration),
    )
    functions: dict[str, Callable[[], object]] = {
        "Network, temporal": map(create(temporal=True), cycle(frames)).__next__,
        "Network, linear": partial(create(output="linear"), frames[0]),
        "Quality network": partial(create(model="quality"), frames[0]),
        "TV": partial(create("tv"), frames[0]),
        "Adjoint and forward": lambda: operator.forward(operator.adjoint(planes)),
    }
    for name, function in functions.items():
        yield Metric(name, time_function(function), "ms", label)
    with TemporaryDirectory(prefix="flatview-bench-") as directory_name:
        directory = Path(directory_name)
        flatview.save_calibration(calibration, path := directory / "camera.mat")
        first_file = write_frames(frames * (_FRAME_COUNT // len(frames)), captures := directory / "captures")[
            0
        ]
        commands = {
            "resolution, one file": ("resolution", first_file),
            f"diagnose, {_FRAME_COUNT} files": ("diagnose", captures),
            f"reconstruct to TIFF, {_FRAME_COUNT} files": (
                *("reconstruct", captures, "--format", "tiff", "--out", directory / "linear"),
            ),
            f"export to MP4, {_FRAME_COUNT} files": ("export", captures, "--out", directory / "video.mp4"),
        }
        for name, arguments in commands.items():
            yield Metric(
                f"flatview {name}", profile_command(*arguments, "--calibration", path).duration_s, "s", label
            )
