"""Size of the central region of each Bayer plane that remains valid after rotation."""

from flatview.utils.errors import ShapeError

PROTOTYPE_MARGINS = (6, 10)  # plane pixels removed from each edge: (vertical, horizontal)
_PROTOTYPE_PLANE_SHAPE = (512, 640)
_MIN_MARGIN = 2
_MIN_SENSOR_SIZE = 64


def compute_crop_shape(
    sensor_shape: tuple[int, ...], margins: tuple[int, int] | None = None
) -> tuple[int, int]:
    """Return (rows, columns) of a Bayer plane without `margins`: (500, 620) for a (1024, 1280) sensor.

    The default margins are the prototype's, scaled to the sensor.
    """
    if any(size % 2 or size < _MIN_SENSOR_SIZE for size in sensor_shape):
        raise ShapeError(f"Bayer frame has shape {sensor_shape}; expected even sizes >= {_MIN_SENSOR_SIZE}")
    rows, columns = (size // 2 for size in sensor_shape)
    vertical, horizontal = margins or (
        max(round(size * margin / reference), _MIN_MARGIN)
        for size, margin, reference in zip(
            (rows, columns), PROTOTYPE_MARGINS, _PROTOTYPE_PLANE_SHAPE, strict=True
        )
    )
    return rows - 2 * vertical, columns - 2 * horizontal
