import numpy as np
import pytest

from flatview.processing.tone import ToneMappedImage, WhiteLevelSmoother


def test_white_level_ignores_small_changes_and_converges_after_large_ones():
    smoother = WhiteLevelSmoother()
    assert [smoother.update(target, time) for time, target in enumerate([1, 1.2, 0.85])] == [1, 1, 1]
    levels = [smoother.update(2, 2 + index / 60) for index in range(1, 180)]
    assert 1 < levels[0] < 1.05
    assert levels == sorted(levels)
    assert levels[-1] == pytest.approx(2, rel=0.021)


def test_locked_level_makes_brightness_follow_light():
    smoother, rgb = WhiteLevelSmoother(), np.float32([[[0, 0.4, 1e12]]])
    pixels = [smoother.render(ToneMappedImage(rgb, white, 2.0), 9 * white, locked=True) for white in (1, 4)]
    assert [image.ravel().tolist() for image in pixels] == [[0, 102, 255], [0, 204, 255]]
