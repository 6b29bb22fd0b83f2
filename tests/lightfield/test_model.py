import json

import numpy as np
import onnx
import pytest

from flatview.lightfield.aperture import COMET_CODE, create_code, encode_views, format_code
from flatview.lightfield.evaluation import EncodingOptions, evaluate_scene
from flatview.lightfield.model import LightFieldModel
from flatview.utils.errors import FileFormatError
from support.light_fields import create_planar_views, load_bundled_model


@pytest.fixture
def model():
    return load_bundled_model()


def write_identity_model(path, metadata):
    """Write a one-layer model whose views are its input, and whose disparity is the input's grey level."""
    nodes = [onnx.helper.make_node("Identity", ["coded"], [name]) for name in ("centre", "rim")]
    nodes.append(onnx.helper.make_node("ReduceMean", ["coded"], ["disparity"], axes=[1]))
    coded, *outputs = (
        onnx.helper.make_tensor_value_info(
            name, onnx.TensorProto.FLOAT, [1, channel_count, "height", "width"]
        )
        for name, channel_count in {"coded": 3, "centre": 3, "rim": 3, "disparity": 1}.items()
    )
    graph = onnx.helper.make_graph(nodes, "one layer", [coded], outputs)
    proto = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
    proto.metadata_props.add(key="flatview", value=json.dumps(metadata))
    onnx.save(proto, path)
    return path


@pytest.mark.parametrize("disparity", [-2, -0.6, 0.6, 1.2])
def test_disparity_has_correct_sign_and_magnitude(model, disparity):
    result = model.reconstruct_light_field(encode_views(create_planar_views(disparity, 112, 112), model.code))
    assert np.median(result.disparity) == pytest.approx(disparity, rel=0.2)


def test_encoded_reconstruction_matches_coded_image(model):
    coded_image = encode_views(create_planar_views(1), model.code)
    views = model.reconstruct_light_field(coded_image).views
    assert np.abs(encode_views(views, model.code, noise=0).astype(int) - coded_image).mean() < 1.5


def test_format_1_model_has_one_layer(tmp_path):
    metadata = {"kind": "lightfield", "version": 1, "network": "sweep", "code": format_code(COMET_CODE)}
    model = LightFieldModel(write_identity_model(tmp_path / "old.onnx", metadata))
    (layer,) = model.estimate_layers(np.full((20, 30, 3), 0.4, np.float32))
    assert layer.disparity == pytest.approx(0.4)
    assert (model.reconstruct_light_field(np.full((20, 30, 3), 102, np.uint8)).views == 102).all()


@pytest.mark.parametrize("code", [COMET_CODE, create_code("random")], ids=["symmetric", "asymmetric"])
def test_disparity_that_ignores_the_psf_is_attenuated(tmp_path, code):
    metadata = {"kind": "lightfield", "version": 2, "network": "sweep", "code": format_code(code)}
    model = LightFieldModel(write_identity_model(tmp_path / "model.onnx", metadata))
    image = create_planar_views(0, 24, 40)[3, 3]
    disparity = model.reconstruct_light_field(image).disparity
    assert disparity == pytest.approx(0.4 * image.mean(2) / 255, abs=1e-6)  # 0.7 · d + 0.3 · (−d)


def test_tiled_inference_matches_single_pass(model, monkeypatch):
    coded_image = np.tile(encode_views(create_planar_views(0.8, 32, 128), model.code), (1, 3, 1))
    expected = model.reconstruct_light_field(coded_image).disparity
    monkeypatch.setattr("flatview.lightfield.model.TILE_SIZE", 128)
    assert np.abs(model.reconstruct_light_field(coded_image).disparity - expected).mean() < 0.02


@pytest.mark.parametrize("shape", [(1, 1), (5, 37)])
def test_any_image_shape_is_accepted(model, shape):
    result = model.reconstruct_light_field(np.full((*shape, 3), 100, np.uint8))
    assert (result.views.shape, result.disparity.shape) == ((7, 7, *shape, 3), shape)
    assert np.abs(result.views.astype(int) - 100).max() <= 3


@pytest.mark.parametrize(
    ("metadata", "message"),
    [({"kind": "lightfield", "version": 3}, "format 3"), ({"version": 1}, "not a light-field model")],
)
def test_unsupported_model_is_rejected(tmp_path, metadata, message):
    with pytest.raises(FileFormatError, match=message):
        LightFieldModel(write_identity_model(tmp_path / "other.onnx", metadata))


def test_bundled_model_score_on_real_light_field(model, shared_data):
    path = shared_data / "lightfields" / "test" / "lytro_epinet_2067_7x7.png"
    scores = evaluate_scene(model, path, EncodingOptions())
    assert scores.gain > 5.5
    assert scores.right_sign > 0.95
