import threading
from dataclasses import asdict, replace

import pytest

from flatview.calibrate.capture.controller import CancelledError
from flatview.calibrate.capture.faults import CameraMovedError
from flatview.calibrate.capture.procedure import estimate_capture_seconds
from flatview.calibrate.config import CalibrationConfig
from flatview.calibrate.report import finish_run
from flatview.calibrate.run_directory import CalibrationRun
from flatview.calibrate.solvers.run_solver import solve_run
from flatview.calibrate.validation import ValidationResult, validate_calibration
from flatview.calibrate.workflow import CalibrationWorkflow, Step
from flatview.io.calibration_registry import SIMULATOR_IDENTITY, find_calibration
from flatview.simulation.monitor import MonitorConfig
from flatview.utils.errors import CalibrationError
from support.rigs import (
    FULL_CONFIG,
    QUICK_CONFIG,
    call_before_image,
    capture_run,
    change_monitor,
    compute_model_error,
    create_ground_truth,
    create_rig,
    shift_camera,
)

FAULTS = {
    "covered": (lambda rig: change_monitor(rig, covered=True), "camera is covered"),
    "off": (lambda rig: change_monitor(rig, brightness=0), "monitor is off or asleep"),
    "dimmed": (lambda rig: change_monitor(rig, brightness=0.6), "60% as bright"),
    "small shift": (shift_camera, "moved during the run"),
    "large shift": (lambda rig: shift_camera(rig, 25), "moved during the run"),
    "monitor rotated": (lambda rig: change_monitor(rig, rotation=4), "moved during the run"),
}


def start_workflow(directory, config=QUICK_CONFIG):
    """Return a workflow, and its rig, whose next step is PATTERNS."""
    workflow = CalibrationWorkflow(create_rig(), config, directory)
    workflow.run_step(Step.EXPOSE)
    workflow.run_step(Step.REFERENCES)
    return workflow, workflow.rig


def resume_run(rig, directory):
    workflow = CalibrationWorkflow(rig)
    workflow.resume(CalibrationRun(directory))
    assert Step.ALIGN not in workflow.steps
    return workflow.capture()


def compute_run_error(run):
    return compute_model_error(solve_run(run), create_ground_truth())


def test_steps_produce_a_validated_and_registered_calibration(tmp_path):
    workflow, summary = CalibrationWorkflow(create_rig(), QUICK_CONFIG, tmp_path, create_ground_truth(7)), {}
    for step in workflow.steps:
        workflow.run_step(step)
        summary |= workflow.summarize_step(step)
    assert {"Delay", "Hot or dead pixels", "Retried captures", "Held-out score"} <= summary.keys()
    validation = workflow.result.validation
    assert validation.new.score > 0.97
    assert validation.previous.score < 0.1
    assert validation.verdict.startswith("Excellent")
    assert ValidationResult(validation.previous, validation.new).verdict.endswith("keep it.")
    assert len(workflow.result.panels) == 4
    assert find_calibration(SIMULATOR_IDENTITY) is None
    workflow.register_result()
    assert find_calibration(SIMULATOR_IDENTITY) == tmp_path / "calibration.mat"

    result = finish_run(workflow.run, create_ground_truth(sensor_shape=(128, 128)))
    assert (result.path.name, result.validation.previous) == ("calibration-2.mat", None)
    with pytest.raises(CalibrationError, match="of the held-out pattern"):
        validate_calibration(workflow.run, create_ground_truth(7))


def test_estimate_is_not_rated_against_the_ground_truth_of_the_simulator(tmp_path):
    run, ground_truth = capture_run(create_rig(), tmp_path), create_ground_truth()
    estimate = replace(ground_truth, left=ground_truth.left + 0.15 * create_ground_truth(7).left)
    assert not validate_calibration(run, estimate, ground_truth).is_worse_than_previous
    assert validate_calibration(run, estimate, solve_run(run)).is_worse_than_previous


def test_quick_run_displays_15_distinct_patterns(tmp_path):
    rig, images = create_rig(), []
    show_image = rig.show_image
    rig.show_image = lambda image: (images.append(image), show_image(image))
    capture_run(rig, tmp_path)
    assert len({image.tobytes() for image in images if len(image) == 64}) == 15


def test_estimated_capture_time_matches_the_virtual_clock(tmp_path):
    workflow = CalibrationWorkflow(rig := create_rig(), QUICK_CONFIG, tmp_path)
    start_times = []
    workflow.capture(lambda run: start_times.append(rig.frame_source.get_time()))
    elapsed = rig.frame_source.get_time() - start_times[0]
    assert estimate_capture_seconds(QUICK_CONFIG, 60, rig.latency_seconds) == pytest.approx(elapsed, rel=0.1)


def test_interrupted_run_resumes_without_loss_of_accuracy(tmp_path):
    workflow, rig = start_workflow(directory := tmp_path / "interrupted", FULL_CONFIG)

    def interrupt():
        raise KeyboardInterrupt

    call_before_image(rig, 130, interrupt)
    with pytest.raises(KeyboardInterrupt):
        workflow.run_step(Step.PATTERNS)
    with pytest.raises(CalibrationError, match="unfinished, with 62 of 128"):
        solve_run(workflow.run)
    paths = sorted(directory.glob("shots/hadamard*"))
    paths[-1].write_bytes(paths[-1].read_bytes()[:5000])
    first_bytes = paths[0].read_bytes()

    resumed = resume_run(create_rig(), directory)
    assert paths[0].read_bytes() == first_bytes
    uninterrupted = capture_run(create_rig(), tmp_path / "uninterrupted", FULL_CONFIG)
    assert compute_run_error(resumed) < 1.1 * compute_run_error(uninterrupted)


def test_resume_rejects_another_mode_or_frame_shape(tmp_path):
    run = start_workflow(tmp_path)[0].run
    with pytest.raises(CalibrationError, match="cannot be resumed as a collect run"):
        CalibrationWorkflow(create_rig(), CalibrationConfig(mode="collect")).resume(run)
    with pytest.raises(CalibrationError, match="another camera or frame shape"):
        CalibrationWorkflow(create_rig(create_ground_truth(sensor_shape=(128, 128)))).resume(run)


@pytest.mark.parametrize(
    ("fault", "config", "image_number"),
    [
        *((fault, QUICK_CONFIG, 7) for fault in FAULTS),
        ("small shift", FULL_CONFIG, 30),
        ("off", FULL_CONFIG, 30),
    ],
)
def test_fault_during_capture_is_reported_with_its_cause(tmp_path, fault, config, image_number):
    workflow, rig = start_workflow(tmp_path, config)
    inject_fault, message = FAULTS[fault]
    call_before_image(rig, image_number, lambda: inject_fault(rig))
    with pytest.raises(CalibrationError, match=message):
        workflow.run_step(Step.PATTERNS)
    with pytest.raises(CalibrationError, match=message if "moved" in message else "unfinished"):
        finish_run(workflow.run, create_ground_truth())
    assert not list(tmp_path.glob("calibration*"))


@pytest.mark.parametrize("fault", ["covered", "off"])
def test_fault_before_capture_is_reported_and_creates_no_directory(tmp_path, fault):
    inject_fault, message = FAULTS[fault]
    inject_fault(rig := create_rig())
    with pytest.raises(CalibrationError, match=message):
        capture_run(rig, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_movement_before_resuming_is_detected(tmp_path):
    workflow, rig = start_workflow(tmp_path)
    call_before_image(rig, 7, rig.controller.cancel)
    with pytest.raises(CancelledError):
        workflow.run_step(Step.PATTERNS)
    shift_camera(rig := create_rig())
    with pytest.raises(CameraMovedError):
        resume_run(rig, tmp_path)


@pytest.mark.parametrize("glitch", [{"delay_ms": 500}, {"covered": True}, {"room_light": 0.4}], ids=str)
@pytest.mark.parametrize("image_number", [5, 6])
def test_invalid_frame_is_retried(tmp_path, glitch, image_number):
    workflow, rig = start_workflow(tmp_path)
    call_before_image(rig, image_number, lambda: change_monitor(rig, **glitch))
    call_before_image(rig, image_number + 1, lambda: change_monitor(rig, **asdict(MonitorConfig())))
    workflow.run_step(Step.PATTERNS)
    assert workflow.retry_count >= 1
    assert compute_run_error(workflow.run) < 0.05


@pytest.mark.parametrize(
    ("changes", "warning_count"), [({"room_light": 0.08}, 1), ({"delay_ms": 220}, 0)], ids=str
)
def test_harmless_persistent_change_is_tolerated(tmp_path, changes, warning_count):
    workflow, rig = start_workflow(tmp_path)
    call_before_image(rig, 6, lambda: change_monitor(rig, **changes))
    workflow.run_step(Step.PATTERNS)
    assert len(rig.controller.warnings) == warning_count
    assert compute_run_error(workflow.run) < 0.05


def test_flickering_monitor_is_tolerated(tmp_path):
    assert (
        compute_run_error(capture_run(create_rig(monitor_config=MonitorConfig(flicker=0.04)), tmp_path))
        < 0.05
    )


def test_capture_reports_progress_and_blocks_while_paused(tmp_path):
    workflow, rig = start_workflow(tmp_path)
    reports, paused, run = [], threading.Event(), workflow.run

    def pause_at_third_report(progress):
        reports.append(progress)
        if len(reports) == 3:
            rig.controller.set_paused(True)
            paused.set()

    rig.controller.report_progress = pause_at_third_report
    (thread := threading.Thread(target=workflow.run_step, args=[Step.PATTERNS])).start()
    assert paused.wait(120)
    thread.join(0.2)
    assert sum(map(run.has_pair, run.pattern_names)) == 2
    rig.controller.toggle_pause()
    thread.join(120)
    assert [progress.fraction for progress in reports] == pytest.approx([0, 0.2, 0.4, 0.6, 0.8, 1])
    assert reports[1].remaining_seconds > reports[4].remaining_seconds > 0
    assert len(run.list_reference_names()) == 3, "a pause adds one movement check"
