import numpy as np
import pytest

from flatview.diagnose.exposure import compute_exposure_statistics, find_clipped_blocks
from flatview.optics.bayer import BAYER_ORDERS, get_plane_views


@pytest.mark.parametrize("order", BAYER_ORDERS)
def test_clipped_fraction_is_counted_per_plane(order):
    raw = np.full((40, 60), 30000, np.uint16)
    get_plane_views(raw, order)[3][:5] = 65472
    exposure = compute_exposure_statistics(raw, order)
    assert exposure.clipped_fractions.tolist() == [0, 0, 0, 0.25]
    assert exposure.histogram.sum(axis=1) == pytest.approx(1)
    assert exposure.levels[0] == pytest.approx(30000 / 65535, abs=0.004)


def test_one_clipped_pixel_marks_its_block():
    raw = np.zeros((40, 60), np.uint16)
    raw[7, 33] = 65535
    assert np.argwhere(find_clipped_blocks(raw, 4)).tolist() == [[1, 8]]
