from dataclasses import replace

import numpy as np
import pytest

from flatview.calibrate.capture.conditions import measure_conditions
from flatview.calibrate.capture.patterns import BLACK_IMAGE, WHITE_IMAGE
from flatview.calibrate.solvers.normalization import compute_colour_matrix
from flatview.optics.bayer import BAYER_ORDERS
from flatview.simulation.monitor import MonitorConfig
from support.rigs import create_ground_truth, create_rig


@pytest.mark.parametrize(
    ("bayer", "delay_ms", "gamma"),
    list(zip(BAYER_ORDERS, (0, 100, 350, 800), (1.8, 2.2, 2.4, 2.6), strict=True)),
)
def test_measures_bayer_order_latency_gamma_and_exposure(bayer, delay_ms, gamma):
    rig = create_rig(create_ground_truth(bayer=bayer), MonitorConfig(delay_ms=delay_ms, gamma=gamma))
    conditions = measure_conditions(rig)
    assert conditions.bayer == bayer
    assert conditions.gamma == pytest.approx(gamma, abs=0.03)
    assert delay_ms <= conditions.delay_ms <= delay_ms + 35
    assert rig.controller.warnings == []
    white = rig.capture_average(WHITE_IMAGE, 1)
    assert 0.8 < np.quantile(white.raw, 0.999) < 0.95
    assert white.level_range < 0.005, "the first frame must not contain the previous image"
    assert rig.capture_average(BLACK_IMAGE, 1).level_range < 0.005


def test_measures_colour_matrix():
    expected = np.linalg.inv([[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.05, 0.25, 0.7]]).astype(np.float32)
    conditions = measure_conditions(create_rig(replace(create_ground_truth(), colour_matrix=expected)))
    assert compute_colour_matrix(np.array(conditions.colour_response)) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"flicker": 0.03}, "flickers"), ({"room_drift": 0.02}, "drifting"), ({"room_light": 0.5}, "darken")],
)
def test_unfavourable_lighting_gives_a_warning(changes, message):
    rig = create_rig(monitor_config=MonitorConfig(**changes))
    measure_conditions(rig)
    assert any(message in warning for warning in rig.controller.warnings)
