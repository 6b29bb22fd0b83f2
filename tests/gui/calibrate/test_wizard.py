import numpy as np
import pytest
from PyQt5.QtGui import QColor
from PyQt5.QtWidgets import QWizard

from flatview.calibrate import report
from flatview.calibrate.capture.alignment import Alignment
from flatview.calibrate.capture.frame_source import VirtualFrameSource
from flatview.calibrate.workflow import CalibrationWorkflow, Step
from flatview.camera.simulated import SimulatedCamera
from flatview.gui import theme
from flatview.gui.calibrate.alignment_page import AlignmentDiagram
from flatview.gui.calibrate.features import CalibrationFeature, FocusControls
from flatview.gui.calibrate.pattern_window import PatternWindow
from flatview.gui.calibrate.wizard import CalibrationWizard
from flatview.io.calibration_registry import find_calibration
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.simulation.monitor import SimulatedMonitor
from support.rigs import QUICK_CONFIG, change_monitor, create_ground_truth, create_rig, get_monitor


@pytest.fixture
def click_button(wait_until):
    def click(wizard, button_id):
        wait_until(lambda: wizard.button(button_id).isVisible() and wizard.button(button_id).isEnabled())
        wizard.button(button_id).click()

    return click


@pytest.fixture
def open_wizard(qtbot):
    wizards = []

    def create_wizard(rig, is_simulated=True):
        pipeline = Pipeline(PipelineConfig(create_ground_truth(4)))
        wizards.append(
            CalibrationWizard(rig.frame_source, get_monitor(rig) if is_simulated else None, pipeline)
        )
        qtbot.addWidget(wizards[-1])
        wizards[-1].show()
        return wizards[-1]

    yield create_wizard
    for wizard in wizards:
        wizard.reject()


def test_accepted_calibration_is_loaded_and_registered(open_window, wait_until, click_button, monkeypatch):
    window = open_window()
    session, camera = window.state.session, window.state.session.capture.camera
    scene, frames = camera.scene, VirtualFrameSource(SimulatedCamera(camera.calibration))
    frames.close, frames.camera.scene = lambda: None, SimulatedMonitor(clock=frames.get_time)
    monkeypatch.setattr("flatview.live.calibration_setup.LiveFrameSource", lambda capture: frames)
    monkeypatch.setattr("flatview.live.calibration_setup.SimulatedMonitor", lambda: frames.camera.scene)

    window.get_feature(CalibrationFeature).open_wizard()
    wizard = window.get_feature(CalibrationFeature).wizard
    wizard.screen_page.distance_box.setValue(450)
    click_button(wizard, QWizard.NextButton)
    click_button(wizard, QWizard.CommitButton)
    wait_until(wizard.result_page.isComplete)
    assert wizard.result_page.verdict_label.text().startswith("Excellent")
    assert {"Rotation", "Delay", "Hot or dead pixels", "Held-out score"} <= set(wizard.summary.labels)
    path = wizard.workflow.result.path
    click_button(wizard, QWizard.FinishButton)
    wait_until(lambda: window.state.result.pipeline.calibration.distance_mm == 450)
    wait_until(lambda: find_calibration(session.info.identity) == path)
    assert camera.scene is scene


def test_cancel_restores_camera_and_session(open_window, wait_until, click_button):
    window = open_window()
    session, feature = window.state.session, window.get_feature(CalibrationFeature)
    settings, pipeline = session.capture.settings, session.pipeline
    feature.open_wizard()
    click_button(feature.wizard, QWizard.NextButton)
    wait_until(lambda: session.capture.settings != settings)
    feature.wizard.reject()
    wait_until(lambda: session.capture.settings == settings)
    assert session.pipeline is pipeline
    assert not session.is_paused


def test_wizard_is_refused_for_replay(open_window, tmp_path):
    np.save(tmp_path / "frame.npy", open_window().state.result.frame.raw)
    window = open_window(str(tmp_path / "frame.npy"))
    window.get_feature(CalibrationFeature).open_wizard()
    assert window.get_feature(CalibrationFeature).wizard is None
    assert "replay" in window.notifier.get_banner("error")
    assert not window.state.session.is_paused


def test_failed_step_shows_error_and_can_be_retried(open_wizard, wait_until, click_button):
    change_monitor(rig := create_rig(), covered=True)
    page = (wizard := open_wizard(rig)).alignment_page
    click_button(wizard, QWizard.NextButton)
    wait_until(page.retry_button.isVisible)
    assert "camera is covered" in page.error_label.text()
    assert not wizard.button(QWizard.CommitButton).isEnabled()
    change_monitor(rig, covered=False, rotation=1.5)
    page.retry_button.click()
    wait_until(lambda: "counter-clockwise" in page.advice.text())
    assert page.diagram.alignment.rotation == pytest.approx(1.5, abs=0.3)


def test_alignment_diagram_shows_offset_rotation_and_tolerance(qtbot):
    qtbot.addWidget(diagram := AlignmentDiagram())

    def find_pixels(alignment, colour):
        diagram.alignment = alignment
        image = diagram.grab().toImage()
        pixels = np.frombuffer(image.bits().asstring(image.byteCount()), np.uint32).reshape(
            image.height(), -1
        )
        return np.argwhere(pixels == QColor(colour).rgb()) + 0.5 - image.height() / 2

    assert find_pixels(Alignment(0, (0, 0), 1, 0), theme.GOOD).mean(0) == pytest.approx((0, 0), abs=1)
    assert find_pixels(Alignment(0, (0.1, -0.2), 1, 0), theme.WARNING).mean(0) == pytest.approx(
        (19, -38), abs=1
    )
    rotated = find_pixels(Alignment(2, (0, 0), 1, 0), theme.WARNING)
    assert rotated[rotated[:, 0].argmin(), 1] > 40  # counter-clockwise: the top right corner is highest
    assert not len(find_pixels(Alignment(0, (0, 0), 0.5, 0), theme.WARNING))


def test_screen_page_estimates_cost_and_refuses_run_that_does_not_fit(open_wizard, monkeypatch):
    page = (wizard := open_wizard(rig := create_rig())).screen_page
    quick_estimate = page.cost_label.text()
    page.full_button.setChecked(True)
    file_count = 64 + 4 * page.create_config().scene_size
    full_bytes = file_count * 2 * np.prod(rig.frame_source.info.shape)
    assert f"of capture, and {full_bytes / 1e6:.1f} MB" in page.cost_label.text() != quick_estimate
    monkeypatch.setattr("flatview.calibrate.workflow.get_free_bytes", lambda directory: full_bytes // 2)
    page.quick_button.setChecked(True)
    assert wizard.button(QWizard.NextButton).isEnabled()
    page.full_button.setChecked(True)
    assert not wizard.button(QWizard.NextButton).isEnabled()
    assert "the run needs" in page.error_label.text()


def test_resumed_run_skips_alignment(open_wizard, wait_until, tmp_path):
    CalibrationWorkflow(create_rig(), QUICK_CONFIG, tmp_path / "run").run_step(Step.EXPOSE)
    wizard = open_wizard(create_rig())
    wizard.resume_run(tmp_path)
    assert "not a calibration run" in wizard.screen_page.error_label.text()
    wizard.resume_run(tmp_path / "run")
    wait_until(wizard.result_page.isComplete)
    assert wizard.workflow.result.path.parent == tmp_path / "run"
    assert "Rotation" not in wizard.summary.labels


def test_worse_result_is_not_recommended(open_wizard, wait_until, tmp_path, monkeypatch):
    def validate_with_better_previous(*arguments, validate=report.validate_calibration):
        result = validate(*arguments)
        return result._replace(new=result.new._replace(score=0.96), previous=result.new._replace(score=0.99))

    monkeypatch.setattr(report, "validate_calibration", validate_with_better_previous)
    CalibrationWorkflow(create_rig(), QUICK_CONFIG, tmp_path / "run").run_step(Step.EXPOSE)
    (wizard := open_wizard(create_rig())).resume_run(tmp_path / "run")
    wait_until(wizard.result_page.isComplete)
    label = wizard.result_page.verdict_label
    assert ("Excellent" in label.text(), "keep it" in label.text()) == (False, True)
    assert theme.WARNING in label.styleSheet()
    assert "anyway" in wizard.button(QWizard.FinishButton).text()
    assert not wizard.button(QWizard.FinishButton).isDefault()


def test_physical_monitor_receives_patterns_through_window(
    open_wizard, wait_until, click_button, monkeypatch
):
    rig, set_image = create_rig(), PatternWindow.set_image

    def set_and_forward_image(window, image, *arguments):
        get_monitor(rig).show_image(image)
        set_image(window, image, *arguments)

    monkeypatch.setattr(PatternWindow, "set_image", set_and_forward_image)
    wizard = open_wizard(rig, is_simulated=False)
    wizard.screen_page.size_box.setValue(100)
    assert "multiple of 64" in wizard.screen_page.error_label.text()
    wizard.screen_page.size_box.setValue(128)
    click_button(wizard, QWizard.NextButton)
    click_button(wizard, QWizard.CommitButton)
    wait_until(wizard.result_page.isComplete)
    assert wizard.workflow.run.config.region.size == 128
    assert not any(window.isVisible() for window in wizard.findChildren(PatternWindow))


def test_autofocus_finds_simulated_scene_distance(open_window, wait_until):
    window = open_window()
    session, controls = window.state.session, window.get_feature(FocusControls)
    controls.distance_slider.spin_box.setValue(40)
    frame_count = session.capture.frame_count
    wait_until(lambda: window.state.result.frame.id > frame_count + 2)
    controls.run_autofocus()
    wait_until(lambda: abs(controls.focus_slider.value - 40) < 3)
    assert session.pipeline.focus_mm == pytest.approx(40, abs=3)
    controls.reset_action.trigger()
    wait_until(lambda: session.pipeline.focus_mm is None)
