from dataclasses import replace

import numpy as np
import pytest
from PyQt5.QtWidgets import QWizard

from flatview import save_calibration
from flatview.calibrate.capture.frame_source import VirtualFrameSource
from flatview.calibrate.capture.rig import Rig, create_virtual_rig
from flatview.calibrate.psf import capture
from flatview.calibrate.psf.workflow import PsfOptions
from flatview.camera.simulated import SimulatedCamera
from flatview.gui.calibrate.features import CalibrationFeature
from flatview.gui.calibrate.psf_wizard import PsfWizard
from flatview.optics.convolution.calibration import ConvolutionCalibration
from flatview.simulation.monitor import MonitorConfig
from flatview.simulation.point_source import PointSourceScene
from flatview.simulation.psfs import create_diffuser_psf
from flatview.simulation.scenes import StillScene
from flatview.utils.errors import CalibrationError
from support.cameras import compute_correlation

SHAPE = (96, 96)
PSF = np.stack([create_diffuser_psf(SHAPE, cell_size=12)] * 3)
RGB_CAMERA = ConvolutionCalibration(PSF, sensor_shape=SHAPE, is_demosaiced=True)
MONO_CAMERA = ConvolutionCalibration(PSF[:1], sensor_shape=SHAPE, bayer="MONO")
DOT = capture.create_dot_image(96, 1)


def create_point_rig(ground_truth):
    scene = PointSourceScene()
    return Rig(VirtualFrameSource(SimulatedCamera(ground_truth, scene)), scene.show_image)


def capture_psf(rig, image=DOT):
    source = capture.capture_source(rig, image)
    return capture.create_captured_psf(
        source, capture.capture_background(rig, source), rig.frame_source.info.bayer, PsfOptions()
    )


def test_psf_is_free_of_room_light_and_keeps_the_black_level():
    psf = capture_psf(create_point_rig(replace(MONO_CAMERA, dark=np.full(SHAPE, 0.04, np.float32))))
    assert compute_correlation(psf.calibration.psf, PSF[0]) > 0.995
    assert psf.calibration.psf[0][PSF[0] == 0].sum() < 0.005
    assert psf.calibration.dark.mean() == pytest.approx(0.04, abs=0.003)
    assert (psf.warning, psf.clipped_light_fraction, len(psf.exposures_ms)) == ("", 0, 4)


def test_dot_on_a_monitor_gives_the_psf_and_a_bright_room_gives_a_warning():
    def capture_in_room(room_light):
        config = MonitorConfig(room_light=room_light, black_level=1e-4, rotation=0)
        return capture_psf(create_virtual_rig(SimulatedCamera(MONO_CAMERA), config))

    psf = capture_in_room(0)
    assert compute_correlation(psf.calibration.psf, PSF[0]) > 0.98
    assert not psf.warning
    assert "noisy" in capture_in_room(0.02).warning


@pytest.mark.parametrize(("light", "message"), [(0.0, "blank"), (0.2, "blank"), (1e5, "clipped")])
def test_constant_or_excessive_light_is_refused(light, message):
    rig = create_point_rig(MONO_CAMERA)
    rig.frame_source.camera.scene = StillScene(np.full((2, 2, 3), light, np.float32))
    with pytest.raises(CalibrationError, match=message):
        capture_psf(rig)


def test_wizard_captures_a_psf_that_the_window_then_uses(open_window, wait_until, tmp_path, monkeypatch):
    monkeypatch.setattr(capture, "_MAX_FRAME_COUNT", 2)
    save_calibration(RGB_CAMERA, tmp_path / "true.mat")
    window = open_window(calibration=tmp_path / "true.mat")
    session, feature = window.state.session, window.get_feature(CalibrationFeature)
    scene, expected = session.capture.camera.scene, window.state.result.views[1].pixels
    feature.open_psf_wizard()
    wizard = feature.wizard
    wizard.next()
    wizard.button(QWizard.BackButton).click()  # cancels the capture
    assert wizard.currentPage() is wizard.setup_page
    wizard.next()
    wait_until(lambda: wizard.source_page.isComplete())
    assert "Switch the source off" in wizard.prompt_label.text()
    wizard.next()
    wait_until(lambda: wizard.result_page.isComplete())
    assert wizard.summary.labels["Autocorrelation"].text()
    wizard.button(QWizard.FinishButton).click()
    wait_until(lambda: window.state.result.pipeline.calibration_path.name.startswith("psf-"))
    assert session.capture.camera.scene is scene
    wait_until(lambda: compute_correlation(window.state.result.views[1].pixels, expected) > 0.9)


def test_wizard_shows_the_dot_and_then_black_without_a_prompt(qtbot, wait_until, monkeypatch):
    frames = create_point_rig(MONO_CAMERA).frame_source
    qtbot.addWidget(wizard := PsfWizard(frames, 300))
    images, switch_source = [], frames.camera.scene.show_image

    def show_image(window, image):
        images.append(image)
        switch_source(image)

    monkeypatch.setattr("flatview.gui.calibrate.pattern_window.PatternWindow.display_image", show_image)
    wizard._simulated_source = None
    wizard.setup_page.dot_button.setChecked(True)
    wizard.show()
    wizard.next()
    wait_until(lambda: wizard.psf)
    assert [np.count_nonzero(image) for image in images] == [pytest.approx(np.pi * 8**2, rel=0.05), 0]
    assert wizard.psf.calibration.distance_mm == 300
    wizard.reject()
