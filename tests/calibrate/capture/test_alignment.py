import pytest

from flatview.calibrate.capture.alignment import AlignmentMeter
from flatview.calibrate.workflow import CalibrationWorkflow
from flatview.simulation.monitor import MonitorConfig
from support.rigs import QUICK_CONFIG, create_ground_truth, create_rig


@pytest.mark.parametrize("slope", [0.6, -0.6])
@pytest.mark.parametrize(
    ("monitor", "message"),
    [
        (MonitorConfig(rotation=0), ""),
        (MonitorConfig(rotation=1.2), "° counter-clockwise"),
        (MonitorConfig(rotation=-0.8), "° clockwise"),
        (MonitorConfig(offset=(0, 0.12)), "Move the camera right"),
        (MonitorConfig(offset=(-0.12, 0)), "Move the camera up"),
    ],
)
def test_alignment_measures_pose_and_recommends_adjustment(slope, monitor, message):
    alignment = AlignmentMeter(create_rig(create_ground_truth(slope=slope), monitor), 64).measure_alignment()
    assert alignment.rotation == pytest.approx(monitor.rotation, abs=0.15)
    assert alignment.offset == pytest.approx(monitor.offset, abs=0.045)
    assert alignment.mask_angle == pytest.approx(0.6, abs=0.1)
    assert len(alignment.recommendations) == bool(message)
    assert message in "".join(alignment.recommendations)


def test_strongly_rotated_screen_is_not_separable_and_alignment_times_out():
    rig, alignments = create_rig(monitor_config=MonitorConfig(rotation=30)), []
    CalibrationWorkflow(rig, QUICK_CONFIG).align_with_timeout(1, alignments.append)
    assert "not separable" in alignments[0].recommendations[0]
    assert rig.controller.warnings == ["The camera is not aligned after 1 s; continuing."]
