"""The preset `psf`: its simulator, its agreement with the reconstructor, and `flatview train`."""

import numpy as np
import pytest
import torch
from skimage import data

from flatview.inference.models import resolve_model_path
from flatview.io.calibration_file import save_calibration
from flatview.io.datasets import list_pairs
from flatview.io.images import write_image
from flatview.optics.convolution.calibration import ConvolutionCalibration
from flatview.optics.measurement import measure
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.reconstruct.convolution.network import NetworkGrid
from flatview.simulation.psfs import create_diffuser_psf
from flatview.simulation.sensor import simulate_capture
from flatview.training.data import psf_simulator
from flatview.training.data.psf_batches import create_pair_source
from flatview.training.data.psf_patterns import draw_psfs
from flatview.training.data.sampling import BatchSampler
from flatview.training.export.psf import load_psf_network
from flatview.training.networks.correction import BatchCorrector
from flatview.utils.images import resize_image, to_float32
from flatview.utils.progress import ignore_progress
from support.commands import run_flatview
from support.training import QUICK_OPTIONS

CALIBRATION = ConvolutionCalibration(
    create_diffuser_psf((61, 80), cell_size=10)[None],
    sensor_shape=(61, 80),
    is_demosaiced=True,
    roi=(12, 9, 37, 52),
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Three pairs of CALIBRATION, and its file."""
    directory = tmp_path_factory.mktemp("psf")
    for index, photograph in enumerate([data.astronaut(), data.coffee(), data.chelsea()]):
        image = resize_image(photograph, CALIBRATION.scene_shape)
        write_image(directory / "pictures" / f"{index}.png", image)
        write_image(
            directory / "captures" / f"{index}.png",
            simulate_capture(to_float32(image) ** 2.2, CALIBRATION, None),
        )
    save_calibration(CALIBRATION, directory / "camera.mat")
    return directory


@pytest.fixture(autouse=True)
def small_layouts(monkeypatch):
    monkeypatch.setattr(psf_simulator, "_LAYOUTS", [((32, 48), (48, 64))])
    torch.manual_seed(0)


def compute_relative_residuals(batch):
    corrector = BatchCorrector(batch.kernel, batch.measurement.shape[2:], batch.ground_truth.shape[2:])
    residual = corrector.forward(batch.ground_truth) - batch.measurement
    return residual.flatten(1).norm(dim=1) / batch.measurement.flatten(1).norm(dim=1)


def test_random_psfs_are_distinct_distributions_of_light():
    psfs = draw_psfs(BatchSampler(24, torch.device("cpu")), (64, 80))
    assert psfs.min() >= 0
    torch.testing.assert_close(psfs.sum((1, 2, 3)), torch.ones(24))
    assert np.tril(np.corrcoef(psfs.diff(dim=3).flatten(1)), -1).max() < 0.5


@pytest.mark.parametrize("grid", [None, NetworkGrid(CALIBRATION)], ids=["random", "calibrated"])
def test_simulated_captures_range_from_the_nominal_model_to_large_errors(grid):
    residuals = compute_relative_residuals(psf_simulator.PsfSimulator(grid)(torch.rand(32, 3, 64, 64) ** 4))
    assert residuals.min() < 0.03
    assert 0.1 < residuals.max() < 2


def test_pairs_become_batches_that_fit_the_model(directory):
    source = create_pair_source(list_pairs(directory, None, CALIBRATION), CALIBRATION, 2, ignore_progress)
    assert compute_relative_residuals(source.held_out[0]).item() < 0.03


def test_training_and_inference_compute_the_same_image(directory):
    pipeline, grid = Pipeline(PipelineConfig(CALIBRATION)), NetworkGrid(CALIBRATION)
    measurement = measure(list_pairs(directory, None, CALIBRATION)[0].read_frame(), CALIBRATION)
    expected = pipeline.reconstruct_frame(measurement, pipeline.create_reconstructor("network")).planes
    kernel, planes = (
        torch.tensor(grid.corrector.kernel),
        torch.tensor(grid.bin_measurement(measurement.planes)),
    )
    corrector = BatchCorrector(kernel[None], grid.corrector.sensor_shape, grid.corrector.scene_shape)
    with torch.no_grad():
        amplitudes, scale = load_psf_network(resolve_model_path("psf")).run_passes(corrector, planes[None])
    np.testing.assert_allclose((amplitudes[-1].relu() ** 2 * scale)[0], expected, atol=5e-3 * expected.max())


@pytest.mark.parametrize("mode", ["from_scratch", "one_psf", "pairs"])
def test_run_exports_a_model_that_reconstructs(directory, tmp_path, mode):
    arguments = [directory] if mode == "pairs" else ["--photos", directory / "pictures"]
    arguments += (
        ["--preset", "psf"] if mode == "from_scratch" else ["--calibration", directory / "camera.mat"]
    )
    result = run_flatview("train", *arguments, "--out", tmp_path, *QUICK_OPTIONS)
    assert result.stdout.strip() == str(tmp_path / "model.onnx"), result.stderr
    assert ("Fine-tuning the bundled model" in result.stderr) == (mode != "from_scratch")

    frame, images = list_pairs(directory, None, CALIBRATION)[0].read_frame(), []
    for model in ("psf", tmp_path / "model.onnx"):
        pipeline = Pipeline(PipelineConfig(CALIBRATION, model=model))
        images.append(pipeline.reconstruct_frame(frame, pipeline.create_reconstructor("network")).planes)
    difference = np.linalg.norm(images[1] - images[0]) / np.linalg.norm(images[0])
    assert difference > 0.1 if mode == "from_scratch" else 0 < difference < 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--preset", "quality"], "needs a separable calibration"),
        (["--lpips", "1"], "lpips_weight does not apply to the preset psf"),
        (["--model", "live"], "is a FlatCam model"),
    ],
)
def test_options_of_the_flatcam_are_refused(directory, tmp_path, options, message):
    result = run_flatview(
        "train", directory, "--calibration", directory / "camera.mat", "--out", tmp_path, *options
    )
    assert result.exit_code
    assert message in result.stderr
