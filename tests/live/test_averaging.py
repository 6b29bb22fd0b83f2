import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flatview.live.averaging import FrameAverager
from flatview.optics.frame import CameraSettings, RawFrame


def create_uniform_frame(value, dtype=np.uint16, **settings):
    return RawFrame(np.full((2, 2), value, dtype), settings=CameraSettings(**settings))


@given(st.lists(st.integers(0, 65535), min_size=1, max_size=100), st.integers(1, 64))
def test_average_is_mean_of_latest_frames(values, window_size):
    averager = FrameAverager()
    means = [averager.add_frame(create_uniform_frame(value), window_size) for value in values]
    assert means[-1].raw[0, 0] == pytest.approx(np.mean(values[-window_size:]), abs=0.51)


def test_average_restarts_when_exposure_changes():
    averager = FrameAverager()
    averager.add_frame(create_uniform_frame(100, exposure_ms=1), 8)
    assert averager.add_frame(create_uniform_frame(900, exposure_ms=9), 8).raw[0, 0] == 900


def test_average_of_signed_frames_stays_floating_point():
    averager = FrameAverager()
    averager.add_frame(create_uniform_frame(-0.25, np.float32), 2)
    assert averager.add_frame(create_uniform_frame(0.125, np.float32), 2).raw[0, 0] == -0.0625
