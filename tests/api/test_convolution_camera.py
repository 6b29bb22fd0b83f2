"""The public interface with a convolution camera: RGB frames, and a scene that is not square."""

import numpy as np
import pytest

import flatview
from flatview.optics.convolution.calibration import Region
from flatview.simulation.psfs import create_diffuser_psf
from flatview.simulation.scenes import load_sample_scene
from support.cameras import compute_correlation
from support.commands import run_flatview

PSF = np.stack([create_diffuser_psf((96, 128), cell_size=8)] * 3)
CALIBRATION = flatview.ConvolutionCalibration(
    PSF, sensor_shape=(96, 128), is_demosaiced=True, roi=Region(28, 34, 40, 60)
)
SCENE = load_sample_scene("coffee", 60)[10:50]


def test_simulated_frame_fits_the_operator_and_reconstructs():
    frame = flatview.simulate_frame(SCENE, CALIBRATION, linear=True, noise=0.001)
    operator, measurement = (
        flatview.create_operator(CALIBRATION),
        flatview.preprocess_frame(frame.raw, CALIBRATION),
    )
    assert compute_correlation(operator.forward(np.moveaxis(SCENE, 2, 0)), measurement) > 0.99
    assert operator.convert_to_image(operator.adjoint(measurement)).shape == SCENE.shape
    images = flatview.reconstructor("tikhonov", CALIBRATION, output="linear")(np.stack([frame.raw] * 2))
    assert compute_correlation(images[1], SCENE) > 0.7
    assert flatview.diagnose_frame(frame, CALIBRATION)["sources"] == []


def test_recorded_exposures_give_proportional_files(tmp_path):
    with flatview.open_camera("sim", CALIBRATION, scene=SCENE, linear=True) as camera:
        for exposure_ms in (2, 8):
            camera.configure(exposure_ms=exposure_ms)
            camera.record(tmp_path / str(exposure_ms), 1)
    options = "--method", "tikhonov", "--format", "npy", "--out", tmp_path / "out"
    dim, bright = map(
        np.load, run_flatview("reconstruct", tmp_path / "2", tmp_path / "8", *options).stdout.splitlines()
    )
    assert bright.sum() / dim.sum() == pytest.approx(4, rel=0.03)
