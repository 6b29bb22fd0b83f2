"""Random actions in the live window for half an hour: `python tests/studies/soak.py [--minutes N]`."""

import argparse
import logging
import random
import shutil
import time
from dataclasses import replace
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from flatview import save_calibration
from flatview.benchmarks.inputs import load_frames, write_frames
from flatview.benchmarks.timing import profile_command
from flatview.calibrate.psf.workflow import PsfOptions, create_psf_calibration
from flatview.gui.application import get_application, run_window
from flatview.gui.colour import ColourControls
from flatview.gui.feature import Feature
from flatview.gui.opening import OpenFeature
from flatview.gui.recording import RecordControls
from flatview.gui.simulator import SimulatorControls
from flatview.gui.window import MainWindow
from flatview.inference.models import resolve_model_path
from flatview.io.recording.verify import verify_recording
from flatview.live.result import PaneConfig
from flatview.live.session import LiveSession
from flatview.live.settings import ViewerSettings
from flatview.optics.frame import RGBFrame
from flatview.simulation.masks import create_synthetic_calibration
from flatview.simulation.psfs import create_diffuser_psf
from flatview.utils.threads import single_threaded_libraries

ACTION_INTERVAL_S = 1.0
MAX_RECORDING_DURATION_S = 2.0
SHORTCUTS = ("Space", "K", "L", "X", "D", "R", "S", "F", "A", "+", "0", "[", "]")
SHORTCUTS += ("T", "Shift+T", "Q", "Ctrl+D", "B", "H", "M", "4", "Shift+A", ",", ".")


class RandomActions(Feature):
    """Operates the window at random, and samples the memory and threads of the process."""

    def __init__(self, window, directory):
        self.samples = []
        self.action_count = self.recording_count = self.failed_recording_count = 0
        self._window, self._directory = window, directory
        self._random, self._next_action_time, self._process = random.Random(0), 0.0, psutil.Process()

    def refresh(self):
        now = time.monotonic()
        self.samples.append((now, self._process.memory_info().rss / 1e6, self._process.num_threads()))
        controls = self._window.get_feature(RecordControls)
        if (recorder := controls.controller.recorder) and recorder.duration_s > MAX_RECORDING_DURATION_S:
            controls.controller.stop()
        for report in controls.reports[self.recording_count :]:
            self.recording_count += 1
            self._window.state.tasks.submit(lambda report=report: self._verify_and_delete(report))
        if now > self._next_action_time:
            self._next_action_time, self.action_count = now + ACTION_INTERVAL_S, self.action_count + 1
            self._random.choice(self._list_actions())()

    def _list_actions(self):
        window, choose, directory = self._window, self._random.choice, self._directory
        opener, menus = window.get_feature(OpenFeature), window.window_layout.menus.values()
        actions = {action.shortcut().toString(): action for menu in menus for action in menu.actions()}
        sources = [
            "sim",
            "sim:chart",
            "sim:edge",
            *(str(directory / name) for name in ("captures", "recording", "missing")),
        ]
        worker = window.state.session.worker
        calibrations = [
            None,
            None,
            None,
            directory / "other.mat",
            directory / "small.mat",
            directory / "psf.mat",
        ]
        simulator, colour = window.get_feature(SimulatorControls), window.get_feature(ColourControls)
        methods = ["network", "network", "tikhonov", "tikhonov", "tv"]
        return [
            lambda: worker.set_options(
                worker.options.replace_pane(choose([0, 1]), **vars(PaneConfig.from_method(choose(methods))))
            ),
            lambda: self._edit_slider(simulator.led_intensity, choose([2, 5, 25, 100])),
            lambda: self._edit_slider(colour.saturation, choose([0, 100, 150])),
            lambda: opener.open_source(choose(sources)),
            lambda: opener.load_calibration(choose(calibrations)),
            lambda: opener.load_model(
                choose(
                    [
                        None,
                        None,
                        resolve_model_path("quality"),
                        directory / "copy.onnx",
                        directory / "other.mat",
                    ]
                )
            ),
            lambda: window.resize(self._random.randint(900, 1900), self._random.randint(600, 1100)),
            lambda: worker.set_options(replace(worker.options, average_count=choose([1, 1, 8]))),
            actions["R"].trigger,
            *[lambda: actions[choose(SHORTCUTS)].trigger()] * 8,
        ]

    def _edit_slider(self, slider, value):
        slider.show_value(value)
        slider.edited.emit(value)

    def _verify_and_delete(self, report):
        recording = Path(report["folder"])
        self.failed_recording_count += bool(report["failure"] or verify_recording(recording).errors)
        for path in (recording, *recording.parent.glob("snapshot-*")):
            shutil.rmtree(path)


def write_inputs(directory, data_directory):
    write_frames(load_frames(data_directory)[0], directory / "captures")
    profile_command("record", "--source", "sim", "--out", directory / "recording", "--frames", 30)
    save_calibration(create_synthetic_calibration(1), directory / "other.mat")
    save_calibration(create_synthetic_calibration(2, (512, 640), 128), directory / "small.mat")
    psf = create_diffuser_psf((270, 480), cell_size=32)
    save_calibration(
        create_psf_calibration(
            RGBFrame(np.dstack([0.9 / psf.max() * psf] * 3)), PsfOptions((60, 62, 210, 380))
        ),
        directory / "psf.mat",
    )
    shutil.copy(resolve_model_path(None), directory / "copy.onnx")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    logging.getLogger("flatview").addHandler(exceptions := BufferingHandler(10**6))
    exceptions.addFilter(lambda record: bool(record.exc_info))
    with TemporaryDirectory(prefix="flatview-soak-") as name, single_threaded_libraries:
        write_inputs(directory := Path(name), arguments.data)
        get_application()
        with LiveSession("sim") as session:
            window = MainWindow(session, ViewerSettings(save_directory=str(directory / "output")))
            window.features.append(actions := RandomActions(window, directory))
            run_window(window, 60 * arguments.minutes)
    times, memory_mb, thread_counts = np.array(actions.samples).T
    print(f"{np.ptp(times) / 60:.1f} min, {actions.action_count:,} actions")
    print(
        f"Unexpected exceptions: {len(exceptions.buffer)}",
        *{r.getMessage() for r in exceptions.buffer},
        sep="\n  ",
    )
    print(f"Failed or damaged recordings: {actions.failed_recording_count} of {actions.recording_count}")
    print(f"Longest interval of the window's 0.2 s timer: {np.diff(times).max():.2f} s")
    for label, values in (("Memory (MB)", memory_mb), ("Threads", thread_counts)):
        medians = ", ".join(f"{np.median(part):.0f}" for part in np.array_split(values, 5))
        print(f"{label}: maximum {values.max():.0f}; median of each fifth of the run {medians}")
    return bool(exceptions.buffer or actions.failed_recording_count)


if __name__ == "__main__":
    raise SystemExit(main())
