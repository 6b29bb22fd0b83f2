import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from flatview.lightfield.render import (
    FULL_APERTURE_RADIUS,
    VirtualLens,
    get_epipolar_images,
    render_image,
    write_animation,
)
from support.light_fields import create_planar_views


def test_positive_disparity_shifts_points_against_view_offset():
    views = create_planar_views(1)
    assert np.array_equal(views[5, 2, 10, 10], views[3, 3, 12, 9])
    assert np.array_equal(views[6, 3, :-3], views[3, 3, 3:])


def test_pinhole_renders_single_view():
    views = create_planar_views(0.7)
    assert np.array_equal(render_image(views, VirtualLens(row=-2, column=3)), views[1, 6])


@given(st.floats(-3, 3), st.floats(-3, 3), st.floats(0, FULL_APERTURE_RADIUS))
def test_focal_plane_is_invariant_to_viewpoint_and_radius(row, column, radius):
    views, interior = create_planar_views(-1, 32, 32), np.s_[8:-8, 8:-8]
    image = render_image(views, VirtualLens(row, column, radius, focus=-1))
    assert np.array_equal(image[interior], views[3, 3][interior])


def test_out_of_focus_plane_is_blurred():
    views = create_planar_views(-1)
    assert np.abs(render_image(views, VirtualLens(radius=3, focus=1)).astype(int) - views[3, 3]).mean() > 10


def test_epipolar_slope_equals_disparity():
    for image in get_epipolar_images(create_planar_views(2), 30, 40):
        assert np.array_equal(image[4, :-2], image[3, 2:])


@pytest.mark.parametrize("suffix", [".gif", ".webp", ".png"])
def test_animation_has_one_frame_per_viewpoint(tmp_path, suffix):
    write_animation(tmp_path / f"a{suffix}", create_planar_views(2, 24, 32), VirtualLens())
    with Image.open(tmp_path / f"a{suffix}") as animation:
        assert (animation.size, animation.n_frames) == ((32, 24), 36)
