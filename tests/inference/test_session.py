"""The CUDA path, as far as it can run on a CPU."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

import flatview
from flatview.inference import session
from flatview.inference.models import load_model, resolve_model_path
from flatview.inference.precision import convert_to_half_precision
from flatview.inference.product import FORWARD_MODEL, OnnxSeparableProduct
from flatview.optics.measurement import measure
from flatview.optics.products import apply_separable
from flatview.reconstruct.inversion import build_frame_inputs, build_operator_inputs
from flatview.reconstruct.registry import create_operator
from flatview.simulation.sensor import simulate_capture
from support.cameras import create_small_calibration, load_scene, reconstruct_image

AMPLIFIER_MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
amplifier (float[1, 1, 1, 1] x) => (float[1, 1, 1, 1] y) <float[1, 1, 1, 1] gain = {1000.1}>
{ y = Conv(x, gain) }
"""


class FakeCudaSession(onnxruntime.InferenceSession):
    """Runs ONNX's reference kernels, which round to float16 as CUDA does."""

    def __init__(self, content, options, providers, **keywords):
        super().__init__(content, options, ["CPUExecutionProvider"], **keywords)
        self.content = content
        self.requested_providers = [item if isinstance(item, str) else item[0] for item in providers]

    def get_providers(self):
        return self.requested_providers

    def run(self, names, inputs):
        with np.errstate(over="ignore"):
            return ReferenceEvaluator(self.content).run(names, inputs)


class MissingCudnnSession(FakeCudaSession):
    def run(self, names, inputs):
        if "CUDAExecutionProvider" in self.requested_providers:
            raise RuntimeError("libcudnn.so.9: cannot open shared object file")
        return onnxruntime.InferenceSession.run(self, names, inputs)


@pytest.fixture
def fake_cuda_driver(monkeypatch):
    monkeypatch.setattr(session, "is_cuda_driver_installed", lambda: True)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Skip loading CUDA and cuDNN DLLs"))


def create_network_inputs():
    operator = create_operator(calibration := create_small_calibration())
    coefficients = operator.project(
        measure(simulate_capture(load_scene(calibration), calibration), calibration)
    )
    groups = build_frame_inputs(coefficients), build_operator_inputs(operator)
    return [{name: array[None] for name, array in group.items()} for group in groups]


def test_onnx_product_matches_numpy():
    rng = np.random.default_rng(0)
    left, planes, right = (
        rng.standard_normal(shape, np.float32) for shape in ((4, 5, 7), (2, 4, 7, 9), (4, 3, 9))
    )
    actual = OnnxSeparableProduct()(left, planes, right)
    np.testing.assert_allclose(actual, apply_separable(left, planes, right), atol=1e-4)


def test_resident_inputs_give_same_output():
    model, (frame, matrices) = load_model(), create_network_inputs()
    np.testing.assert_array_equal(model.run(frame, model.upload(matrices))[0], model.run(frame | matrices)[0])


def test_half_precision_error_is_below_one_grey_level():
    path, (frame, matrices) = resolve_model_path(None), create_network_inputs()
    half_model = onnx.load_from_string(convert_to_half_precision(path.read_bytes()))
    onnx.checker.check_model(half_model, full_check=True)
    image, scale = ReferenceEvaluator(half_model).run(None, frame | matrices)
    expected, expected_scale = session.OnnxModel(path, device="cpu").run(frame | matrices)
    assert image.dtype == np.float32
    assert 1e-4 < np.abs(image - expected).max() / expected.max() < 1 / 255
    np.testing.assert_allclose(scale, expected_scale, rtol=1e-5)


def test_float16_overflow_falls_back_to_float32(tmp_path, monkeypatch, fake_cuda_driver):
    monkeypatch.setattr(session, "InferenceSession", FakeCudaSession)
    onnx.save(onnx.parser.parse_model(AMPLIFIER_MODEL), tmp_path / "amplifier.onnx")
    model = session.OnnxModel(tmp_path / "amplifier.onnx", reduced_precision=True)
    outputs = [model.run({"x": np.full((1, 1, 1, 1), x, np.float32)})[0].item() for x in (1, 100, 1)]
    assert outputs == pytest.approx([1000, 100_010, 1000.1])


def test_failed_trial_run_selects_cpu_with_warning(monkeypatch, fake_cuda_driver, caplog, capsys):
    calibration = create_small_calibration()
    raw = simulate_capture(load_scene(calibration), calibration)
    expected = reconstruct_image(calibration, raw, device="cpu")
    monkeypatch.setattr(session, "InferenceSession", MissingCudnnSession)
    assert load_model().device == "CPU"
    assert "libcudnn" in caplog.text
    assert capsys.readouterr().out == ""
    np.testing.assert_array_equal(reconstruct_image(calibration, raw), expected)
    with pytest.raises(flatview.FlatviewError, match="libcudnn"):
        load_model(device="cuda")


@pytest.mark.parametrize("device", ["cuda", "gpu"])
def test_unavailable_device_is_rejected(monkeypatch, device):
    monkeypatch.setattr(session, "is_cuda_driver_installed", lambda: False)
    with pytest.raises(flatview.FlatviewError, match=f"device is '{device}'"):
        flatview.reconstructor("tikhonov", create_small_calibration(), device=device)


def test_invalid_model_file_is_named(tmp_path):
    (tmp_path / "text.onnx").write_text("hello")
    with pytest.raises(flatview.FlatviewError, match=r"text\.onnx: .*not an ONNX model"):
        load_model(tmp_path / "text.onnx")
    with pytest.raises(flatview.FlatviewError, match="not a FlatCam model"):
        load_model(session.get_bundled_model_path(FORWARD_MODEL))


@pytest.mark.parametrize(
    "arguments",
    [
        ["-c", "import flatview; flatview.reconstructor()"],
        ["-m", "flatview", "info", str(resolve_model_path(None))],
    ],
    ids=["python", "command"],
)
def test_onnx_runtime_writes_no_telemetry_files(tmp_path, arguments):
    # ONNX Runtime disables telemetry by itself if it detects a CI service, so the environment is minimal.
    environment = {
        name: os.environ[name] for name in ("PATH", "SYSTEMROOT", "PYTHONPATH") if name in os.environ
    }
    subprocess.run([sys.executable, *arguments], env=environment | {"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.rglob("*onnxruntime*"))
