"""Grid positions from view file names, such as input_Cam040.png (HCI) and out_08_08_….png (Stanford)."""

import itertools
import math
import re
from collections import defaultdict
from pathlib import Path

from flatview.io.images import IMAGE_SUFFIXES
from flatview.lightfield.views import GRID_SIZE
from flatview.utils.errors import FileFormatError
from flatview.utils.files import list_files

ViewIndex = tuple[int, ...]  # (row-major number,) or (row, column)

_NAME_PATTERNS = (r"(out_)(\d\d)_(\d\d)_.*", r"(.*?)(?<!\d)(\d{1,2})[_-](\d{1,2})", r"(.*?)(\d{1,4})")


def get_central_slice(size: int) -> slice:
    """Return the slice of the central 7 of `size` elements."""
    return slice((size - GRID_SIZE) // 2, (size + GRID_SIZE) // 2)


def find_view_files(directory: Path) -> dict[ViewIndex, Path]:
    """Return the largest group of image files whose names differ only in their indices."""
    groups: dict[tuple[str, str, int], dict[ViewIndex, Path]] = defaultdict(dict)
    for path in list_files(directory, IMAGE_SUFFIXES):
        matches = (re.fullmatch(pattern, path.stem.casefold()) for pattern in _NAME_PATTERNS)
        if match := next(filter(None, matches), None):
            prefix, *numbers = match.groups()
            groups[prefix, path.suffix.lower(), len(numbers)][tuple(map(int, numbers))] = path
    return max(groups.values(), key=len, default={})


def select_central_views(paths: dict[ViewIndex, Path]) -> list[Path]:
    """Return the central 7×7 paths, in row-major order, of a complete square grid indexed from 0 or 1."""
    if not paths:
        raise FileFormatError("contains no views; expected names like input_Cam000.png or view_ROW_COL.png")
    is_numbered = len(next(iter(paths))) == 1
    minimum, maximum = min(map(min, paths)), max(map(max, paths))
    # If view 0 is missing, a last number of n² − 1 still implies zero-based numbering.
    base = 0 if minimum == 0 or (is_numbered and math.isqrt(maximum + 1) ** 2 == maximum + 1) else 1
    size = max(math.isqrt(maximum - base) + 1 if is_numbered else maximum - base + 1, GRID_SIZE)

    def get_index(row: int, column: int) -> ViewIndex:
        return (base + row * size + column,) if is_numbered else (base + row, base + column)

    indices = itertools.starmap(get_index, itertools.product(range(size), repeat=2))
    if missing := [index for index in indices if index not in paths]:
        name = ("number {}" if is_numbered else "at row {}, column {}").format(*missing[0])
        others = f", and so are {len(missing) - 1} more" if len(missing) > 1 else ""
        raise FileFormatError(f"the view {name} is missing from its {size}×{size} grid{others}")
    central = range(size)[get_central_slice(size)]
    return [paths[get_index(row, column)] for row in central for column in central]
