import numpy as np
import onnx
import pytest

from flatview.inference.metadata import InputGeometry, ModelMetadata
from flatview.inference.session import METADATA_KEY
from flatview.simulation.scenes import Led
from flatview.simulation.sensor import simulate_capture
from support.cameras import create_small_calibration, load_scene, reconstruct_image

# Outputs the first three centred planes, so that any change of its input shows.
OWN_CROP_MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
own_crop (float[1, 4, 100, 120] planes) => (float[1, 3, 100, 120] picture) <int64[3] indices = {0, 1, 2}>
{ picture = Gather <axis = 1> (planes, indices) }
"""


@pytest.mark.parametrize("led_light", [0, 0.05])
def test_model_with_its_own_crop_works_with_the_temporal_filter(tmp_path, led_light):
    calibration, model = create_small_calibration(), onnx.parser.parse_model(OWN_CROP_MODEL)
    geometry = InputGeometry(crop_shape=(100, 120), sensor_shape=calibration.sensor_shape)
    metadata = ModelMetadata(input="planes", geometry=geometry, stretch=True)
    onnx.helper.set_model_props(model, {METADATA_KEY: metadata.model_dump_json()})
    onnx.save(model, path := tmp_path / "own_crop.onnx")
    scene = load_scene(calibration) + Led(20, 40, led_light).render(calibration.scene_shape)
    raw = simulate_capture(scene, calibration, level=0.3)
    plain, filtered = (
        reconstruct_image(calibration, raw, model=path, temporal=flag) for flag in (False, True)
    )
    assert plain.shape == (100, 120, 3)
    np.testing.assert_array_equal(filtered, plain)
