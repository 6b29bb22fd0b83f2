"""Reading MATLAB v5 and v7.3 files, with a size limit."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from flatview.utils.errors import FileFormatError, format_shape, translate_decode_errors

MAX_FIELD_VALUES = 50_000_000
_HDF5_MAJOR_VERSION = 2


def read_matlab_fields(path: Path) -> dict[str, Any]:
    """Return the variables of a `.mat` file by name. Raises FileFormatError."""
    with translate_decode_errors("a MATLAB file"), path.open("rb") as file:
        if scipy.io.matlab.matfile_version(file)[0] != _HDF5_MAJOR_VERSION:
            _check_sizes({name: shape for name, shape, _ in scipy.io.whosmat(file)})
            return {
                name: value for name, value in scipy.io.loadmat(file).items() if not name.startswith("__")
            }
        import h5py  # slow to import, and seldom needed

        with h5py.File(file, "r") as hdf:
            datasets = {
                name: item
                for name, item in hdf.items()
                if isinstance(item, h5py.Dataset)
                and item.dtype.kind != "O"
                and "MATLAB_empty" not in item.attrs
            }
            _check_sizes({name: dataset.shape for name, dataset in datasets.items()})
            return {name: _decode_dataset(dataset) for name, dataset in datasets.items()}


def _decode_dataset(dataset: Any) -> np.ndarray:
    array = dataset[()].T
    if dataset.attrs.get("MATLAB_class") != b"char":
        return array
    return np.array([array.astype("<u2").tobytes().decode("utf-16-le", "replace")])


def _check_sizes(shapes: Mapping[str, tuple[int, ...]]) -> None:
    for name, shape in shapes.items():
        if math.prod(shape) > MAX_FIELD_VALUES:
            raise FileFormatError(
                f"{name} has shape {format_shape(shape)}; the limit is {MAX_FIELD_VALUES:,} values"
            )
