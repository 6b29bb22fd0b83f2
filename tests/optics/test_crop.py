import pytest

from flatview.optics.crop import PROTOTYPE_MARGINS, compute_crop_shape
from flatview.utils.errors import ShapeError


@pytest.mark.parametrize(
    ("sensor_shape", "margins", "expected"),
    [
        ((1024, 1280), None, (500, 620)),
        ((2048, 2560), None, (1000, 1240)),
        ((64, 80), None, (28, 36)),
        ((256, 320), PROTOTYPE_MARGINS, (116, 140)),
    ],
)
def test_crop_shape_is_the_plane_shape_without_margins(sensor_shape, margins, expected):
    assert compute_crop_shape(sensor_shape, margins) == expected


@pytest.mark.parametrize("sensor_shape", [(255, 320), (32, 320)])
def test_odd_or_tiny_sensor_is_rejected(sensor_shape):
    with pytest.raises(ShapeError, match="even sizes"):
        compute_crop_shape(sensor_shape)
