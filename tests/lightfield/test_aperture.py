from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flatview.lightfield.aperture import (
    COMET_CODE,
    create_code,
    create_mask_svg,
    encode_views,
    format_code,
    parse_code,
)
from flatview.utils.errors import ParameterError

codes = st.integers(1, 2**49 - 1).map(lambda number: parse_code(f"{number:049b}"))


@given(codes)
def test_coded_image_is_mean_of_open_views(code):
    views = np.random.default_rng(0).integers(0, 256, (7, 7, 20, 3, 3), np.uint8)
    assert np.abs(encode_views(views, code, noise=0) - views[code == 1].mean(0)).max() <= 0.501
    assert np.array_equal(parse_code(format_code(code)), code)


def test_noise_increases_with_blocked_aperture_area():
    views = np.full((7, 7, 64, 64, 3), 128, np.uint8)
    assert encode_views(views, np.ones((7, 7)), 0.02).std() == pytest.approx(0.02 * 255, rel=0.05)
    assert encode_views(views, COMET_CODE, 0.02).std() == pytest.approx(0.02 * 255 * 4.9**0.5, rel=0.05)


@pytest.mark.parametrize("text", ["", "0" * 49, "1" * 48, "2" * 49, "comit"])
def test_invalid_code_is_rejected(text):
    with pytest.raises(ParameterError, match="49 digits"):
        create_code(text)


@given(codes)
def test_mask_svg_has_physical_size_and_one_hole_per_open_cell(code):
    svg = ElementTree.fromstring(create_mask_svg(code, 14))
    assert (svg.get("width"), svg.get("viewBox")) == ("26mm", "0 0 13 13")
    drawn_code = np.zeros((7, 7))
    for hole in svg.findall("{*}rect[@fill='white']"):
        drawn_code[int(hole.get("y")) - 3, int(hole.get("x")) - 3] = 1
    assert np.array_equal(drawn_code, code)
