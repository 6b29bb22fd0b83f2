"""Figure 3 of Khan et al. 2019: |W₁ Φ_L| before and after training. An exact inversion gives a diagonal."""

from collections.abc import Mapping

import numpy as np

from flatview.evaluation.methods import Method
from flatview.evaluation.sheets import create_contact_sheet
from flatview.inference.metadata import read_model_metadata
from flatview.optics.calibration import Calibration
from flatview.reconstruct.paper_network import read_left_inversions


def draw_inversion_figure(methods: Mapping[str, Method]) -> np.ndarray | None:
    """Return the figure as uint8 RGB, or None if no method has a trainable inversion of its calibration."""
    products = {}
    for title, method in methods.items():
        pipeline, calibration = method.pipeline, method.pipeline.calibration
        has_inversion = method.name == "network" and read_model_metadata(pipeline.model).input == "planes"
        if has_inversion and isinstance(calibration, Calibration):
            phi = calibration.left.mean(axis=0)
            for stage, weights in zip(("before", "after"), read_left_inversions(pipeline.model), strict=True):
                if weights.any() and weights.shape[-1] == len(phi):
                    product = np.abs(weights @ (phi - phi.mean(axis=0)))
                    products[f"{title}, {stage}"] = product / product.max()
    return create_contact_sheet([list(products.values())], list(products)) if products else None
