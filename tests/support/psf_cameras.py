"""Simulated phase-mask and diffuser cameras. Captures are rendered without flatview's operator."""

from functools import cache

import cv2
import numpy as np
import scipy.signal

from flatview.calibrate.psf.workflow import PsfOptions, create_psf_calibration
from flatview.evaluation.metrics import compute_scores
from flatview.optics.bayer import convert_rgb_to_planes, interleave_planes
from flatview.optics.frame import create_frame
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.simulation.psfs import create_contour_psf
from flatview.simulation.scenes import load_sample_scene
from flatview.utils.images import resize_image

SHAPE, ROI = (120, 144), (28, 32, 64, 80)


@cache
def create_psf(shape=SHAPE, seed=0, factory=create_contour_psf, cell_size=12):
    return factory(shape, seed, cell_size=cell_size)


def encode_frame(light, pattern="RGB", noise=0.0, seed=0):
    """Return uint16 samples of grey or RGB `light`, with the peak at 0.8 of full scale."""
    rgb = np.dstack([light] * 3) if light.ndim == 2 else light
    if pattern == "MONO":
        rgb = rgb.mean(axis=2)
    elif pattern != "RGB":
        tiles = resize_image(rgb, (len(rgb) // 2, rgb.shape[1] // 2))
        rgb = interleave_planes(convert_rgb_to_planes(tiles), pattern)
    samples = 0.8 * rgb / rgb.max() + np.random.default_rng(seed).normal(0, noise, rgb.shape)
    return (np.clip(samples, 0, 1) * 65535).round().astype(np.uint16)


def create_psf_test_calibration(psf=None, pattern="RGB", roi=ROI, **options):
    frame = create_frame(encode_frame(create_psf() if psf is None else psf, pattern))
    return create_psf_calibration(frame, PsfOptions(roi, bayer=pattern, **options))


@cache
def load_ground_truth(name, shape=SHAPE, roi=ROI):
    """Return a display image in the frame's own pixels, black outside `roi`."""
    top, left, height, width = roi
    light = resize_image(load_sample_scene(name), (height, width))
    image = np.zeros((*shape, 3), np.float32)
    image[top : top + height, left : left + width] = (light / light.max()) ** (1 / 2.2)
    return image


def crop_roi(image, roi=ROI):
    return image[roi[0] : roi[0] + roi[2], roi[1] : roi[1] + roi[3]]


def render_capture(light, psf=None, pattern="RGB", noise=0.001, seed=0):
    """Return the frame for linear `light` in the frame's own pixels."""
    psf = create_psf() if psf is None else psf
    height, width = psf.shape
    full = scipy.signal.fftconvolve(light, psf[..., None])
    return encode_frame(full[height // 2 :, width // 2 :][:height, :width], pattern, noise, seed)


def reconstruct_psf_image(calibration, raw, method="tikhonov", **options):
    pipeline = Pipeline(PipelineConfig(calibration))
    reconstruction = pipeline.reconstruct_frame(
        create_frame(raw), pipeline.create_reconstructor(method, **options)
    )
    return pipeline.tone_mapper.render_image(reconstruction)


def compute_psnr(image, ground_truth):
    return compute_scores(image, ground_truth).psnr


def write_samples(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), samples[..., ::-1] if samples.ndim == 3 else samples)
    return path
