"""The compiled graph against the staged path, on ONNX Runtime's CPU provider and on CUDA where present."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

import flatview
from flatview.inference.compiled import CompiledFunction
from flatview.inference.session import is_cuda_driver_installed
from flatview.optics.frame import RawFrame
from flatview.processing import accelerator, pipeline
from flatview.processing.accelerator import FrameAccelerator, GraphMeasurement
from flatview.simulation.scenes import create_led
from flatview.simulation.sensor import add_sensor_defects, simulate_capture
from support.cameras import create_small_calibration, load_scene

pytestmark = pytest.mark.usefixtures("float32_network")
DEVICES = ["cpu", "cuda"] if is_cuda_driver_installed() else ["cpu"]


def capture_frames(calibration):
    """Return frames that differ in scene and exposure, so that mixing up a batch would show."""
    settings = {"astronaut": 0.5, "coffee": 0.1, "rocket": 0.3}
    return [
        simulate_capture(load_scene(calibration, name), calibration, level)
        for name, level in settings.items()
    ]


def create_variant(name):
    calibration = create_small_calibration()
    if name == "corrected":
        gain = np.random.default_rng(0).normal(1, 0.02, calibration.frame_shape).astype(np.float32)
        return replace(
            add_sensor_defects(calibration, hot_fraction=1e-3), gain=gain, angle=-0.7, bayer="GRBG"
        )
    if name == "toned":
        return replace(calibration, black_level=0.05, saturation=1.4, gamma=1.8, white_balance=(1.3, 1, 0.8))
    return calibration


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("variant", ["plain", "corrected", "toned"])
def test_graph_matches_staged_path(variant, device):
    frames = capture_frames(calibration := create_variant(variant))
    images = flatview.compile_graph(frames[1], calibration, batch_size=3, device=device)(frames)
    for method in ("network", "tikhonov"):
        options = {"output": "display", "remove_lamps": False, "device": "cpu"}
        expected = 255 * flatview.reconstructor(method, calibration, **options)(frames)
        assert images[method].dtype == np.uint8
        assert np.abs(images[method] - expected).mean(axis=(1, 2, 3)).max() < 0.6


def test_graph_uses_polarity_of_example():
    frames = capture_frames(calibration := create_small_calibration())
    expected, actual = (
        flatview.compile_graph(frames[0], item, device="cpu")(frames[:1])["network"].astype(int)
        for item in (calibration, replace(calibration, left=-calibration.left))
    )
    assert np.abs(actual - expected).max() <= 1


def test_saved_graph_is_static_and_runs_alone(tmp_path):
    frames = np.stack(capture_frames(calibration := create_small_calibration()))
    graph = flatview.compile_graph(frames[0], calibration, batch_size=3, device="cpu")
    graph.save(path := tmp_path / "graph.onnx")
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    assert [(item.type, item.shape) for item in session.get_inputs()] == [("tensor(uint16)", [3, 256, 320])]
    first = graph(frames)
    graph(frames[::-1])  # must not overwrite the earlier result
    np.testing.assert_allclose(session.run(["network"], {"frames": frames})[0], first["network"], atol=1)
    with pytest.raises(flatview.OutputPathError):
        graph.save(path)
    with pytest.raises(flatview.ShapeError, match="expected 3×256×320 of uint16"):
        graph(frames[:2])


def test_graph_rejects_cropped_planes():
    calibration = create_small_calibration()
    planes = flatview.preprocess_frame(capture_frames(calibration)[0], calibration)
    with pytest.raises(flatview.ParameterError, match="Bayer mosaic"):
        flatview.compile_graph(planes, calibration)


@pytest.mark.parametrize("function", [lambda x: x if x.max() else -x, np.sort, np.exp])
def test_untraceable_code_raises(function):
    with pytest.raises(TypeError):
        CompiledFunction(lambda x: {"y": function(x)}, np.zeros(3, np.float32), 1, "CPU")


@pytest.fixture(params=DEVICES)
def create_pipelines(request, monkeypatch):
    """Return a function that gives an accelerated pipeline and a staged one."""
    monkeypatch.setattr(accelerator, "COMPILE_FRAME_COUNT", 2)

    def create(calibration):
        staged = pipeline.Pipeline(pipeline.PipelineConfig(calibration, device="cpu"))
        monkeypatch.setattr(pipeline, "create_accelerator", lambda _: FrameAccelerator(request.param.upper()))
        return pipeline.Pipeline(pipeline.PipelineConfig(calibration, device=request.param)), staged

    return create


def render_sequence(instance, frames, temporal=False):
    methods = [
        instance.create_reconstructor("network", temporal=temporal),
        instance.create_reconstructor("tikhonov"),
    ]
    prepared, results = None, []
    for raw in frames:
        prepared = instance.prepare_frame(RawFrame(raw), methods, previous=prepared)
        results.append((prepared, [method.reconstruct_frame(prepared) for method in methods]))
    return results


@pytest.mark.parametrize("temporal", [False, True])
def test_stream_moves_to_graph_with_same_images(create_pipelines, temporal):
    calibration = create_small_calibration()
    scene = load_scene(calibration) + create_led(calibration.scene_shape, 0.2).render(calibration.scene_shape)
    frames = [
        *capture_frames(calibration),
        *(simulate_capture(scene, calibration, 0.85, i) for i in range(3)),
    ]
    accelerated, staged = create_pipelines(calibration)
    actual, expected = (render_sequence(item, frames, temporal) for item in (accelerated, staged))
    prepared, (network, tikhonov) = actual[2]
    assert isinstance(prepared.measurement, GraphMeasurement)
    assert "planes" not in vars(prepared.measurement)
    from_graph = list(prepared.measurement.reconstructions.values())
    assert from_graph == ([tikhonov] if temporal else [network, tikhonov])
    assert len(actual[-1][1][0].sources) == 1
    for (_, results), (_, references) in zip(actual, expected, strict=True):
        for result, reference in zip(results, references, strict=True):
            first, second = (staged.tone_mapper.map_image(item).to_float32() for item in (result, reference))
            assert np.abs(first - second).mean() < 1 / 255


def test_graph_that_disagrees_is_not_used(create_pipelines, monkeypatch):
    frames = capture_frames(calibration := create_small_calibration())
    run = CompiledFunction.__call__
    monkeypatch.setattr(
        CompiledFunction, "__call__", lambda *arguments: {key: 1.1 * x for key, x in run(*arguments).items()}
    )
    results = render_sequence(create_pipelines(calibration)[0], frames * 2)
    assert not any(isinstance(prepared.measurement, GraphMeasurement) for prepared, _ in results)
