"""The forward model of each type of calibration."""

from pkgutil import resolve_name
from typing import overload

from flatview.optics.calibration import BaseCalibration, Calibration
from flatview.optics.operators import LinearOperator
from flatview.optics.separable import SeparableOperator
from flatview.reconstruct.forward_model import ForwardModel

METHOD_NAMES = ("network", "tikhonov", "tv")
# By the name of the calibration's class. A model is imported when it is first used.
FORWARD_MODELS = {
    "Calibration": "flatview.reconstruct.separable_model:SeparableModel",
    "ConvolutionCalibration": "flatview.reconstruct.convolution.model:ConvolutionModel",
}


def create_forward_model(calibration: BaseCalibration, thread_count: int = 1) -> ForwardModel:
    return resolve_name(FORWARD_MODELS[type(calibration).__name__])(calibration, thread_count)


@overload
def create_operator(calibration: Calibration, thread_count: int = 1) -> SeparableOperator: ...
@overload
def create_operator(calibration: BaseCalibration, thread_count: int = 1) -> LinearOperator: ...
def create_operator(calibration: BaseCalibration, thread_count: int = 1) -> LinearOperator:
    """Return the forward operator of `calibration`."""
    return create_forward_model(calibration, thread_count).operator
