import os
import subprocess
import sys

import numpy as np
import pytest
from PyQt5.QtCore import Qt

from flatview.calibrate.capture.controller import CancelledError, ProcedureController
from flatview.calibrate.capture.patterns import WHITE_IMAGE
from flatview.gui.calibrate.pattern_window import (
    PatternWindow,
    choose_display_region,
    find_monitor,
    run_with_pattern_window,
)
from flatview.io.images import read_image
from flatview.utils.errors import FlatviewError

SCREENSHOT_SCRIPT = """
import sys, numpy as np
from flatview.calibrate.config import DisplayRegion
from flatview.gui.calibrate.pattern_window import PatternWindow, find_monitor
window = PatternWindow(DisplayRegion(monitor=find_monitor(None).name(), left=37, top=11, size=128))
window.set_image(np.load(sys.argv[1]))
window.show()
window.grab().save(sys.argv[2])
"""


def test_escape_cancels_job(qtbot, qapp, monkeypatch):
    monkeypatch.setattr("flatview.gui.calibrate.pattern_window.has_display", lambda: True)
    monkeypatch.setattr(PatternWindow, "set_image", lambda self, *_: qtbot.keyClick(self, Qt.Key.Key_Escape))
    region = choose_display_region(None, 64, None, None)
    with pytest.raises(CancelledError):
        run_with_pattern_window(region, ProcedureController(), lambda show_image: show_image(WHITE_IMAGE))


def test_unknown_monitor_and_missing_display_are_reported(qapp):
    with pytest.raises(FlatviewError, match="choose from 1"):
        find_monitor("7")
    with pytest.raises(FlatviewError, match="needs a display"):
        choose_display_region(None, 64, None, None)


@pytest.mark.parametrize("scale", ["1.5", "2"])
def test_region_is_in_device_pixels_under_display_scaling(tmp_path, scale):
    np.save(tmp_path / "in.npy", pattern := np.random.default_rng(0).integers(0, 2, (64, 64), np.uint8) * 255)
    command = [sys.executable, "-c", SCREENSHOT_SCRIPT, tmp_path / "in.npy", tmp_path / "out.png"]
    subprocess.run(command, env=os.environ | {"QT_SCALE_FACTOR": scale}, check=True, capture_output=True)
    screen = read_image(tmp_path / "out.png")[..., 0]
    assert np.array_equal(screen[11:139, 37:165] * 255, pattern.repeat(2, 0).repeat(2, 1))
    assert screen.sum() == 4 * np.count_nonzero(pattern)
