"""GenICamCamera and the Spinnaker adapter, on the fake SDK."""

import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flatview.camera.base import CameraLostError, IncompleteFrameError
from flatview.camera.factory import create_camera
from flatview.camera.genicam.lock import get_process_signature
from flatview.optics.frame import CameraSettings
from flatview.utils.directories import get_config_directory
from flatview.utils.errors import CameraError
from support.fake_pyspin import FLEA3_MODEL, FakeCamera, FakePySpin, Node, SpinnakerException


@pytest.fixture
def camera(fake_sdk):
    with closing(create_camera("spinnaker")) as camera:
        yield camera


def test_fake_sdk_enforces_the_vendor_rules():
    sdk = FakePySpin(FakeCamera())
    camera_list = sdk.System.GetInstance().GetCameras()
    camera = camera_list.GetByIndex(0)
    camera.Init()
    with pytest.raises(SpinnakerException, match="-2006"):
        sdk.CFloatPtr(camera.GetNodeMap().GetNode("ExposureTime")).SetValue(100.0)
    camera.BeginAcquisition()
    assert not sdk.IsWritable(camera.GetNodeMap().GetNode("PixelFormat"))
    with pytest.raises(SpinnakerException, match="-1011"):
        camera.GetNextImage(1)
    with pytest.raises(SpinnakerException, match="-1004"):
        camera.DeInit()
    camera.EndAcquisition()
    camera.DeInit()
    camera_list.Clear()
    with pytest.raises(SpinnakerException, match="holds a reference"):
        sdk.ReleaseInstance()


def test_open_configures_linear_raw_output(camera, flea3):
    info = camera.open()
    assert (info.identity, info.shape, info.simulated) == (f"{FLEA3_MODEL} 1701", flea3.shape, False)
    assert flea3["PixelFormat"] == "BayerBG16"
    assert [name for name, node in flea3.nodes.items() if "Auto" in name and node.value != "Off"] == []
    assert not any(flea3[name] for name in ("GammaEnabled", "SharpnessEnabled", "ReverseX"))
    assert flea3.nodes["BalanceRatio"].selected_values == {"Red": 1, "Blue": 1}
    assert (flea3["StreamBufferHandlingMode"], flea3["StreamBufferCountManual"]) == ("OldestFirst", 100)
    assert "BalanceRatio[Blue]=1" in info.notes[0]
    assert info.warnings == ()
    assert info.exposure_range_ms == pytest.approx((0.016, 999.85))
    assert (info.gain_range_db, info.fps_range) == ((0, 18), (1, 60))


@pytest.mark.parametrize(("minimum", "expected"), [(0.0, 1), (1.367, 1.367)])
def test_defect_correction_is_disabled_and_pedestal_is_reported(camera, flea3, minimum, expected):
    flea3.nodes["BlackLevel"].get_range = lambda: (minimum, 12.0)
    applied_note = camera.open().notes[0]
    assert (flea3["pgrDefectPixelCorrectionEnable"], flea3["BlackLevel"]) == (False, expected)
    assert "pgrDefectPixelCorrectionEnable=False" in applied_note
    assert f"BlackLevel={expected}," in applied_note


def test_unchanged_exposure_auto_is_written_to_unlock_exposure_time(camera, flea3):
    flea3.nodes["ExposureAuto"].value = "Off"
    camera.open()
    assert flea3["ExposureTime"] == 8000


@pytest.mark.parametrize("fault", ["no selector", "no ratio", "write refused"])
def test_white_balance_gains_that_cannot_be_reset_cause_a_warning(camera, flea3, caplog, fault):
    flea3.refused_writes.add("BalanceRatio")
    flea3.nodes.pop({"no selector": "BalanceRatioSelector", "no ratio": "BalanceRatio"}.get(fault), None)
    info = camera.open()
    assert "white-balance gains" in info.warnings[-1]
    assert info.warnings[-1] in info.notes
    assert info.warnings[-1] in caplog.text


@pytest.mark.parametrize(("tile", "order"), [("BG", "BGGR"), ("GB", "GBRG"), ("GR", "GRBG"), ("RG", "RGGB")])
def test_bayer_order_is_read_from_the_camera(fake_sdk, camera, tile, order):
    fake_sdk.cameras[0] = FakeCamera(tile=tile)
    assert camera.open().bayer == camera.read_frame(1).bayer == order


def test_frames_are_copied_before_buffers_are_released(camera, flea3):
    camera.open()
    frames = [camera.read_frame(1) for _ in range(110)]  # exceeds the buffer count
    assert [frame.id for frame in frames] == list(range(110))
    assert all(np.array_equal(frame.raw, flea3.sent_frames[frame.id][0]) for frame in frames)
    assert frames[60].camera_time - frames[0].camera_time == pytest.approx(1)


def test_long_exposure_lowers_frame_rate_and_short_exposure_restores_it(camera):
    camera.open()
    applied = camera.configure(CameraSettings(exposure_ms=500))
    assert (applied.exposure_ms, applied.fps) == pytest.approx((500, 2), rel=0.01)
    assert camera.configure(CameraSettings(exposure_ms=5, gain_db=6)) == CameraSettings(5, 6, 60)


def test_requests_are_clamped_to_camera_ranges(camera, caplog):
    camera.open()
    values = st.floats(-10, 5000)

    @given(values, values, values)
    def check_request(exposure_ms, gain_db, fps):
        applied = camera.configure(CameraSettings(exposure_ms, gain_db, fps))
        assert applied.exposure_ms == pytest.approx(np.clip(exposure_ms, 0.016, 999.85))
        assert applied.gain_db == np.clip(gain_db, 0, 18)
        assert 1 <= applied.fps <= min(max(fps, 1), 60, 1000 / applied.exposure_ms)

    check_request()
    assert not caplog.records


@pytest.mark.parametrize("has_chunks", [True, False])
def test_frame_settings_are_actual_or_none(camera, flea3, has_chunks):
    if not has_chunks:
        flea3.nodes = {name: node for name, node in flea3.nodes.items() if not name.startswith("Chunk")}
    camera.open()
    frames = [camera.read_frame(1) for _ in range(3)]
    camera.configure(CameraSettings(exposure_ms=2))
    frames += [camera.read_frame(1) for _ in range(4)]
    actual_ms = [flea3.sent_frames[frame.id][1]["ExposureTime"] / 1000 for frame in frames]
    assert actual_ms == [8, 8, 8, 8, 8, 2, 2]
    reported_ms = [frame.settings.exposure_ms for frame in frames]
    assert reported_ms == (actual_ms if has_chunks else [8, 8, 8, None, None, None, 2])


def test_refused_setting_does_not_end_the_stream(camera, flea3, caplog):
    camera.open()
    flea3.refused_writes.add("Gain")
    assert camera.configure(CameraSettings(gain_db=6)).gain_db == 0
    assert "refused" in caplog.text
    assert camera.read_frame(1) is not None


def test_camera_is_selected_by_serial(fake_sdk, flea3):
    fake_sdk.cameras.append(FakeCamera("42"))
    with closing(create_camera("spinnaker:42")) as camera:
        assert camera.open().serial == "42"
    assert flea3["PixelFormat"] == "Mono8"
    with pytest.raises(CameraError, match=r"camera 9 is not attached \(found .*1701, .*42\)"):
        create_camera("spinnaker:9").open()


def test_default_source_is_the_attached_camera(fake_sdk):
    assert create_camera(None).serial == "1701"


@pytest.mark.parametrize("was_enabled", [True, False])
def test_gige_enumeration_is_disabled_and_then_restored(fake_sdk, camera, was_enabled):
    fake_sdk.gige_enumeration.value = was_enabled
    camera.open()
    camera.close()
    assert (fake_sdk.network_search_count, fake_sdk.gige_enumeration.value) == (0, was_enabled)


def test_missing_renamed_and_refused_nodes_are_reported(camera, flea3):
    for name in ("VideoMode", "AcquisitionFrameRateAuto", "pgrExposureCompensationAuto", "PixelColorFilter"):
        del flea3.nodes[name]
    flea3.nodes["Height"].get_range = lambda: (2, 32)
    flea3.nodes["AcquisitionFrameRateEnable"] = flea3.nodes.pop("AcquisitionFrameRateEnabled")
    flea3.nodes["SharpnessEnabled"].accepts_writes = False
    info = camera.open()
    _, refused_note, skipped_note = info.notes
    assert flea3["AcquisitionFrameRateEnable"]
    assert info.bayer == "BGGR"
    assert info.warnings == (refused_note,) == ("Refused: SharpnessEnabled=True",)
    assert all(name in skipped_note for name in ("VideoMode", "pgrExposureCompensationAuto", "HueEnabled"))


@pytest.mark.parametrize("name", ["PixelFormat", "ExposureAuto", "TriggerMode", "Width"])
def test_required_node_is_verified(fake_sdk, camera, flea3, name):
    flea3.nodes[name].accepts_writes = False
    with pytest.raises(CameraError, match=f"will not set {name}"):
        camera.open()
    assert fake_sdk.is_released


def test_camera_without_bayer_format_is_rejected(camera, flea3):
    flea3.nodes["PixelFormat"].entries = ("Mono8", "Mono16")
    with pytest.raises(CameraError, match=r"no Bayer format.*Mono16"):
        camera.open()


def test_access_error_names_the_remedy_and_references_no_camera(fake_sdk, camera, flea3):
    flea3.refused_writes.add("Init")
    with pytest.raises(CameraError, match="flirimaging") as exception_info:
        camera.open()
    assert exception_info.traceback
    assert fake_sdk.is_released


def test_retained_exceptions_do_not_block_the_release(fake_sdk, camera, flea3):
    camera.open()
    flea3.faults += ["incomplete", -1010]
    with pytest.raises(IncompleteFrameError) as first:
        camera.read_frame(1)
    with pytest.raises(CameraLostError, match="stream failed") as second:
        camera.read_frame(1)
    camera.close()
    assert first.value is not second.value
    assert fake_sdk.is_released


def test_close_is_idempotent_and_valid_after_a_timeout(fake_sdk, camera, flea3):
    camera.close()
    camera.open()
    flea3.is_silent = True
    assert camera.read_frame(0.001) is None
    camera.close()
    camera.close()
    assert fake_sdk.is_released
    assert not flea3.is_streaming


def test_stream_of_a_killed_process_is_stopped(camera, flea3):
    flea3.is_streaming = True
    assert flea3.nodes["PixelFormat"].is_unlocked()
    camera.open()
    assert camera.read_frame(1).raw.shape == flea3.shape


def test_refused_acquisition_stop_does_not_prevent_opening(camera, flea3):
    flea3.refused_writes.add("AcquisitionStop")
    assert camera.open().shape == flea3.shape


def test_camera_locked_by_another_process_is_not_stopped(camera, flea3):
    flea3.is_streaming = True
    get_config_directory().mkdir()
    lock_path = get_config_directory() / "camera-1701.pid"
    with subprocess.Popen([sys.executable, "-S", "-c", "input()"], stdin=subprocess.PIPE) as owner:
        lock_path.write_text(get_process_signature(owner.pid))
        with pytest.raises(CameraError, match=f"in use by another flatview .process {owner.pid}"):
            camera.open()
        assert flea3.is_streaming
        owner.communicate(b"\n")
    camera.open()
    assert lock_path.read_text().startswith(f"{os.getpid()} ")


def test_second_open_in_one_process_does_not_stop_the_first(camera):
    camera.open()
    with pytest.raises(CameraError, match="in use by this process"):
        create_camera("spinnaker").open()
    assert camera.read_frame(1) is not None


@pytest.mark.parametrize(("limit", "expected"), [(1000, 9_000_000), (5_000_000, 5_000_000)])
def test_throughput_limit_is_raised_only_if_too_low(camera, flea3, limit, expected):
    flea3.nodes["DeviceLinkThroughputLimit"] = Node("Integer", limit, get_range=lambda: (0, 9_000_000))
    camera.open()
    assert flea3["DeviceLinkThroughputLimit"] == expected
