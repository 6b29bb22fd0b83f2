"""The network for convolution cameras. The test PSFs come from a generator that training does not use."""

from dataclasses import replace

import numpy as np
import pytest
from skimage import data

from flatview.calibrate.psf.fit import Example, compute_mean_psnr
from flatview.inference.models import resolve_model_path
from flatview.optics.convolution.calibration import ConvolutionCalibration
from flatview.optics.frame import create_frame
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.reconstruct.convolution.network import NetworkGrid, bin_planes
from flatview.simulation.psfs import create_contour_psf, create_diffuser_psf
from flatview.simulation.sensor import simulate_capture
from flatview.utils.errors import CalibrationError
from flatview.utils.images import resize_image, to_float32
from support.cameras import create_small_calibration

DIFFUSER = ConvolutionCalibration(
    create_diffuser_psf((101, 140), aperture=0.8)[None],
    sensor_shape=(101, 140),
    is_demosaiced=True,
    roi=(14, 15, 75, 107),
)
PHASE_MASK = ConvolutionCalibration(
    create_contour_psf((400, 440), aperture=0.4, cell_size=24)[None],
    sensor_shape=(400, 440),
    is_demosaiced=True,
    roi=(110, 130, 180, 180),
)
BAYER = replace(
    DIFFUSER, psf=DIFFUSER.psf.repeat(3, 0), sensor_shape=(202, 280), binning=2, is_demosaiced=False, roi=None
)
MONOCHROME = replace(DIFFUSER, is_demosaiced=False, bayer="MONO")


def capture_example(calibration):
    image = to_float32(resize_image(data.astronaut(), calibration.scene_shape))
    if calibration.channel_count == 1:
        image[:] = image.mean(axis=2, keepdims=True)
    return Example(create_frame(simulate_capture(image**2.2, calibration, level=None)), image)


def reconstruct_planes(calibration, raws):
    pipeline = Pipeline(PipelineConfig(calibration))
    network = pipeline.create_reconstructor("network")
    return [pipeline.reconstruct_frame(create_frame(raw), network).planes for raw in raws]


@pytest.mark.parametrize("calibration", [DIFFUSER, PHASE_MASK], ids=["diffuser", "phase_mask"])
def test_correctors_match_the_operator_at_both_resolutions(calibration):
    grid = NetworkGrid(calibration)
    scene = to_float32(resize_image(data.coffee(), grid.corrector.scene_shape)).transpose(2, 0, 1)
    expected = grid.bin_measurement(
        grid.operator.forward(scene).repeat(grid.binning, 1).repeat(grid.binning, 2)
    )
    np.testing.assert_allclose(grid.corrector.forward(scene), expected, atol=2e-3 * expected.max())

    coarse = grid.corrector.create_binned()
    height, width = scene.shape[1] // 2, scene.shape[2] // 2
    blocks = np.zeros_like(scene)
    blocks[:, : 2 * height, : 2 * width] = bin_planes(scene, 2).repeat(2, 1).repeat(2, 2)
    actual = coarse.forward(bin_planes(scene, 2))
    np.testing.assert_allclose(actual, bin_planes(grid.corrector.forward(blocks), 2), atol=1e-5)


@pytest.mark.parametrize(
    "calibration",
    [DIFFUSER, PHASE_MASK, BAYER, MONOCHROME],
    ids=["diffuser", "phase_mask", "bayer", "monochrome"],
)
def test_bundled_network_beats_wiener_on_an_unseen_psf(calibration):
    examples = [capture_example(calibration)]
    network, wiener = (compute_mean_psnr(calibration, examples, method) for method in ("network", "tikhonov"))
    assert network > wiener + 2, (network, wiener)


def test_output_is_proportional_to_the_light():
    raw = to_float32(capture_example(DIFFUSER).frame.raw)
    bright, dim, black = reconstruct_planes(DIFFUSER, [raw, raw / 50, raw * 0])
    np.testing.assert_allclose(dim * 50, bright, atol=1e-3 * bright.max())
    assert not black.any()
    predicted = Pipeline(PipelineConfig(DIFFUSER)).operator.forward(bright)
    assert predicted.mean() == pytest.approx(raw.mean(), rel=0.15)


@pytest.mark.parametrize("roi", [(40, 60, 8, 8), (0, 0, 9, 140), (60, 100, 41, 40)])
def test_any_region_is_reconstructed(roi):
    (planes,) = reconstruct_planes(replace(DIFFUSER, roi=roi), [capture_example(DIFFUSER).frame.raw])
    assert planes.shape == (3, *roi[2:])
    assert planes.max() > 0


@pytest.mark.parametrize(
    ("calibration", "model", "message"),
    [
        (DIFFUSER, "live", "is a FlatCam model"),
        (create_small_calibration(), "psf", "is a model for PSF cameras"),
    ],
)
def test_model_of_the_other_camera_type_is_refused(calibration, model, message):
    with pytest.raises(CalibrationError, match=message):
        Pipeline(PipelineConfig(calibration, model=model)).create_reconstructor("network")


def test_bundled_model_is_small():
    assert resolve_model_path("psf").stat().st_size < 3e6
