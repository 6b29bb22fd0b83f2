import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flatview.processing.tone import ToneMappedImage, WhiteLevelSmoother


@given(st.lists(st.floats(0.9, 1.1), min_size=2))
def test_white_level_does_not_follow_noise(targets):
    smoother = WhiteLevelSmoother()
    assert {smoother.update(target, index / 60) for index, target in enumerate(targets)} == {targets[0]}


def test_white_level_converges_without_overshoot():
    smoother = WhiteLevelSmoother()
    smoother.update(1, 0)
    levels = [smoother.update(4, index / 60) for index in range(1, 180)]
    assert levels == sorted(levels)
    assert levels[0] < 1.1
    assert 3.9 < levels[-1] <= 4


@pytest.mark.parametrize(("locked", "expected"), [(True, 64), (False, 128)])
def test_locked_white_level_makes_brightness_follow_exposure(locked, expected):
    smoother, rgb = WhiteLevelSmoother(), np.full((4, 4, 3), 0.5, np.float32)
    smoother.render(ToneMappedImage(rgb, 1.0, 2.0), 0)
    assert smoother.render(ToneMappedImage(rgb, 0.25, 2.0), 60, locked)[0, 0, 0] == expected
