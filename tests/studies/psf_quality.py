"""Scores of convolution cameras. Every pair is scored with a calibration that was fitted without it.

Usage: python tests/studies/psf_quality.py [--data DIRECTORY] [--methods NAME ...] [--figure PATH]
DIRECTORY contains `diffusercam` and `phlatcam`, each with psf.png, captures/ and pictures/.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import scipy.signal
import skimage.data

from flatview.calibrate.psf.fit import Example, fit_calibration
from flatview.calibrate.psf.workflow import PsfOptions, create_psf_calibration, read_mean_frame
from flatview.evaluation.dataset import read_ground_truth
from flatview.evaluation.metrics import apply_fitted_gain, compute_scores
from flatview.evaluation.sheets import create_contact_sheet
from flatview.io.datasets import list_pairs
from flatview.io.images import write_image
from flatview.optics.bayer import convert_rgb_to_planes, interleave_planes
from flatview.optics.frame import create_frame
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.simulation.psfs import create_contour_psf, create_diffuser_psf
from flatview.utils.images import resize_image, to_float32
from flatview.utils.output import REPLACE_EXISTING

REAL_ROIS = {"diffusercam": (60, 62, 210, 380), "phlatcam": (224, 256, 192, 192)}
SIMULATED_CAMERAS = {
    "diffuser 300×400 RGB": (create_diffuser_psf, (300, 400), (50, 60, 200, 280), "RGB"),
    "phase mask 600×800 RGGB": (create_contour_psf, (600, 800), (170, 230, 260, 340), "RGGB"),
    "phase mask 255×255 MONO": (create_contour_psf, (255, 255), (63, 63, 128, 128), "MONO"),
}


def load_real_camera(directory):
    calibration = create_psf_calibration(
        read_mean_frame(directory / "psf.png"), PsfOptions(REAL_ROIS[directory.name])
    )
    examples = [
        Example(pair.read_frame(), to_float32(read_ground_truth(pair, calibration.scene_shape, calibration)))
        for pair in list_pairs(directory, 16, calibration)
    ]
    return calibration, examples


def simulate_camera(create_psf, shape, roi, pattern):
    """Return a camera with noise, a black level, fall-off, crosstalk and a PSF that grows off the axis."""
    rng, psf, (top, left, height, width) = np.random.default_rng(0), create_psf(shape, 3), roi
    centre = shape[1] // 2, shape[0] // 2
    edge_psf = cv2.warpAffine(
        psf, cv2.getRotationMatrix2D(centre, 0, 1.008), shape[::-1], flags=cv2.INTER_CUBIC
    )
    rows, columns = np.indices(shape)
    radii = np.minimum(np.hypot((rows - centre[1]) / height, (columns - centre[0]) / width) * 2**0.5, 1)[
        ..., None
    ]

    def capture(light):
        if pattern == "MONO":
            light = light.mean(axis=2)
        elif pattern != "RGB":
            tiles = resize_image(light, (shape[0] // 2, shape[1] // 2))
            light = interleave_planes(convert_rgb_to_planes(tiles), pattern)
        light = np.maximum(0.8 * light / light.max(), 0)
        noise = 0.004 * np.sqrt(light + 0.05) * rng.standard_normal(light.shape)
        return create_frame(((0.03 + light + noise) * 65535).astype(np.uint16))

    examples = []
    for photograph in (skimage.data.coffee(), skimage.data.chelsea(), skimage.data.rocket()):
        image = resize_image(to_float32(photograph), (height, width))
        if pattern == "MONO":
            image = np.dstack([image.mean(axis=2)] * 3)
        scene = np.zeros((*shape, 3))
        scene[top : top + height, left : left + width] = image**2.2
        scene = (0.8 * scene + 0.2 * scene.mean(axis=2, keepdims=True)) * np.exp(-(radii**2))
        light = sum(
            scipy.signal.fftconvolve(scene * weight, kernel[..., None])
            for weight, kernel in ((1 - radii, psf), (radii, edge_psf))
        )
        examples.append(Example(capture(light[centre[1] :, centre[0] :][: shape[0], : shape[1]]), image))
    return create_psf_calibration(capture(np.dstack([psf] * 3)), PsfOptions(roi, bayer=pattern)), examples


def render_images(calibration, examples, method):
    pipeline = Pipeline(PipelineConfig(calibration))
    reconstructor = pipeline.create_reconstructor(method)
    return [
        pipeline.tone_mapper.render_image(pipeline.reconstruct_frame(frame, reconstructor))
        for frame, _ in examples
    ]


def score_examples(calibration, examples, method):
    """Return PSNR and SSIM, and both without the fitted gain: shape (example_count, 4)."""
    pairs = zip(render_images(calibration, examples, method), examples, strict=True)
    return np.array(
        [
            (*compute_scores(image, example.image), *compute_scores(image, example.image, False))
            for image, example in pairs
        ]
    )


def print_camera(name, calibration, examples, methods):
    indices = range(len(examples))
    others = [[other for other in indices if other != index] for index in indices]
    single_fits = [fit_calibration(calibration, [example]) for example in examples]
    full_fits = [
        fit_calibration(calibration, [examples[index] for index in group])
        if len(group) > 1
        else single_fits[group[0]]
        for group in others
    ]
    for method in methods:
        plain = score_examples(calibration, examples, method)
        single = np.concatenate(
            [
                score_examples(fit, [examples[index] for index in group], method)
                for fit, group in zip(single_fits, others, strict=True)
            ]
        )
        full = np.concatenate(
            [score_examples(fit, [example], method) for fit, example in zip(full_fits, examples, strict=True)]
        )
        cells = ["{:.1f} dB, {:.2f}".format(*scores.mean(axis=0)) for scores in (plain, single, full)]
        worst_gain = np.min(single[:, 0] - plain[np.concatenate(others), 0])
        cells += [f"{full[:, 2].mean():.1f} dB", f"{worst_gain:+.1f} dB"]
        print(f"| {name} | {method} | {' | '.join(cells)} |", flush=True)


def write_figure(path, methods):
    calibration, examples = simulate_camera(*next(iter(SIMULATED_CAMERAS.values())))
    fitted, (frame, ground_truth) = fit_calibration(calibration, examples[1:]), examples[0]
    images = [
        np.dstack([(calibration.psf[0].clip(0) / calibration.psf[0].max()) ** 0.6] * 3),
        to_float32(frame.raw),
    ]
    images += [
        apply_fitted_gain(render_images(fitted, examples[:1], method)[0], ground_truth) for method in methods
    ]
    row = [resize_image(image, calibration.scene_shape) for image in images]
    write_image(path, create_contact_sheet([row], ["PSF", "Frame", *methods]), REPLACE_EXISTING)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="score the real cameras instead of the simulated ones")
    parser.add_argument("--methods", nargs="+", default=["tikhonov", "tv", "network"])
    parser.add_argument("--figure", type=Path, help="only draw a simulated example")
    arguments = parser.parse_args()
    if arguments.figure:
        write_figure(arguments.figure, arguments.methods)
        return
    print("| Camera | Method | PSF only | One other pair | All other pairs | No gain | Worst change |")
    for name in REAL_ROIS if arguments.data else SIMULATED_CAMERAS:
        camera = (
            load_real_camera(arguments.data / name)
            if arguments.data
            else simulate_camera(*SIMULATED_CAMERAS[name])
        )
        print_camera(name, *camera, arguments.methods)


if __name__ == "__main__":
    main()
