import numpy as np
import pytest
import torch
from torch import nn

from flatview.inference.session import OnnxModel, get_bundled_model_path
from flatview.training.export.forward import export_forward_model
from flatview.training.export.onnx_file import export_onnx, read_onnx_weights
from flatview.utils.errors import FlatviewError
from support.training import are_weights_equal


def test_exported_forward_model_equals_the_bundled_one(tmp_path):
    export_forward_model(tmp_path / "forward.onnx")
    shapes = {"left": (4, 9, 7), "planes": (4, 7, 11), "right": (4, 3, 11)}
    inputs = {name: np.random.default_rng(0).random(shape, np.float32) for name, shape in shapes.items()}
    expected = inputs["left"] @ inputs["planes"] @ inputs["right"].swapaxes(1, 2)
    for path in (tmp_path / "forward.onnx", get_bundled_model_path("forward.onnx")):
        np.testing.assert_allclose(OnnxModel(path, device="cpu").run(inputs)[0], expected, 1e-5)


def test_equal_tensors_are_read_back_under_each_name(tmp_path):
    network = nn.Sequential(nn.Conv2d(2, 2, 3), nn.ReLU(), nn.Conv2d(2, 2, 3))
    network[2].load_state_dict(network[0].state_dict())
    export_onnx(network, {"image": torch.rand(1, 2, 8, 8)}, ["output"], "", tmp_path / "a.onnx")
    assert are_weights_equal(read_onnx_weights(tmp_path / "a.onnx"), network.state_dict())


def test_model_that_differs_from_torch_is_not_written(tmp_path):
    class OffsetWhenExported(nn.Module):
        def forward(self, image):
            return image + (0.01 if torch.jit.is_tracing() else 0)

    with pytest.raises(FlatviewError, match=r"differ by 0\.01"):
        export_onnx(OffsetWhenExported(), {"image": torch.rand(2)}, ["output"], "", tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())
