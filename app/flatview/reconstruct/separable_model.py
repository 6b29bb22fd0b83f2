"""The FlatCam's implementation of ForwardModel."""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

import numpy as np

from flatview.inference.metadata import read_model_metadata
from flatview.inference.models import DEFAULT_MODEL
from flatview.inference.product import OnnxSeparableProduct
from flatview.inference.session import OnnxModel
from flatview.optics.calibration import Calibration
from flatview.optics.measurement import Measurement
from flatview.optics.separable import SeparableOperator
from flatview.optics.svd import Ranks
from flatview.reconstruct.autofocus import estimate_focus_distance
from flatview.reconstruct.base import PreparedFrame, Reconstructor
from flatview.reconstruct.bright_sources.removal import SourceRemovalReconstructor
from flatview.reconstruct.forward_model import Capability
from flatview.reconstruct.network import NetworkReconstructor
from flatview.reconstruct.paper_network import PaperNetworkReconstructor
from flatview.reconstruct.preparation import FramePreparer
from flatview.reconstruct.tikhonov import TikhonovReconstructor
from flatview.reconstruct.tv import TVReconstructor
from flatview.utils.errors import CalibrationError, prefix_errors


class SeparableModel:
    """The operator, frame preparation and methods of a separable mask."""

    default_model = DEFAULT_MODEL
    unsupported_reasons: ClassVar[Mapping[Capability, str]] = {}

    def __init__(self, calibration: Calibration, thread_count: int) -> None:
        self.operator = SeparableOperator(calibration, OnnxSeparableProduct(thread_count))

    @cached_property
    def _preparer(self) -> FramePreparer:
        return FramePreparer(self.operator)

    def prepare_frame(
        self,
        measurement: Measurement,
        ranks: Ranks | None,
        fit_sources: bool,
        previous: PreparedFrame | None = None,
    ) -> PreparedFrame:
        return self._preparer.prepare(measurement, ranks, fit_sources, previous)

    def create_tikhonov(self, regularization_weight: float | None) -> Reconstructor:
        return TikhonovReconstructor(self.operator, regularization_weight)

    def create_tv(self, regularization_weight: float | None, warm_start: bool = False) -> Reconstructor:
        profiles = self.operator.calibration.row_falloff, self.operator.calibration.column_falloff
        falloff = np.outer(*(np.ones(1, np.float32) if profile is None else profile for profile in profiles))
        return TVReconstructor(self.operator.smooth_operator, regularization_weight, falloff=falloff)

    def create_network(self, model: OnnxModel) -> Reconstructor:
        metadata = read_model_metadata(model)
        with prefix_errors(model.path):
            if metadata.input == "correction":
                raise CalibrationError("is a model for PSF cameras, but the calibration is of a FlatCam")
            if metadata.camera:
                metadata.camera.check_calibration(self.operator.calibration)
            if metadata.input == "spectrum":
                return NetworkReconstructor(self.operator, model)
            return PaperNetworkReconstructor(self.operator, model, metadata)

    def add_source_removal(self, reconstructor: Reconstructor) -> Reconstructor:
        self._preparer.initialize_source_detector()
        return SourceRemovalReconstructor(reconstructor)

    def estimate_focus_distance(self, measurement: Measurement) -> float:
        return estimate_focus_distance(measurement, self.operator.calibration)
