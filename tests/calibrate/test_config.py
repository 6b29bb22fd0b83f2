import pytest
from hypothesis import given
from hypothesis import strategies as st

from flatview.calibrate.config import create_display_region
from flatview.utils.errors import ParameterError


@given(
    width=st.integers(256, 8000), height=st.integers(256, 8000), scene_size=st.sampled_from([64, 128, 256])
)
def test_default_region_is_the_largest_centred_multiple_of_scene_size(width, height, scene_size):
    region = create_display_region("", (width, height), scene_size)
    assert region.size % scene_size == 0
    assert region.size <= min(width, height) < region.size + scene_size
    assert abs(2 * region.left + region.size - width) <= 1


@pytest.mark.parametrize(
    ("size", "corner", "message"), [(300, None, "multiple of 256"), (1024, (1000, 0), "does not fit")]
)
def test_invalid_region_is_rejected(size, corner, message):
    with pytest.raises(ParameterError, match=message):
        create_display_region("", (1920, 1080), 256, size, corner)
