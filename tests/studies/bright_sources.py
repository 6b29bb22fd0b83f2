"""Quality study of bright-source detection and removal.

Usage: python tests/studies/bright_sources.py [--data DATA] [--seed N] [STUDY ...]

DATA adds photographs, the authors' calibration, the reference captures and the real captures.
"""

import argparse
import json
import math
import sys
from collections import Counter
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from flatview.diagnose.diagnosis import diagnose_frame
from flatview.diagnose.streaks import compare_images, compute_streak_ratio
from flatview.io.calibration_file import load_calibration
from flatview.io.frames import open_frames
from flatview.io.images import IMAGE_SUFFIXES, read_image
from flatview.optics.calibration import DISPLAY_GAMMA
from flatview.reconstruct.bright_sources.source import BrightSource
from flatview.simulation.masks import create_synthetic_calibration
from flatview.simulation.scenes import Led, load_sample_scene
from flatview.utils.files import list_files
from flatview.utils.images import resize_image
from support.bright_sources import (
    DARK_SCENE_KINDS,
    CaptureSimulator,
    RemovalTrial,
    create_dark_scene,
    create_random_led,
    load_moving_scene,
    perturb_calibration,
    simulate_planes,
)

DARK_SCENES_PER_CALIBRATION = 240
LEDS_PER_CALIBRATION = 50
REMOVAL_CASE_COUNT = 12
STREAM_FRAME_COUNT = 15
STREAM_CASES = {  # the LED's light fraction, the level, and the scene's and the LED's pixels per frame
    "LED, moving scene": (0.25, 0.35, 0.5, 0),
    "Moving LED": (0.25, 0.35, 0, 0.4),
    "Clipping LED, still scene": (0.5, 0.75, 0, 0),
    "Clipping LED, moving scene": (0.5, 0.75, 0.5, 0),
    "Moving clipping LED": (0.5, 0.75, 0, 0.4),
    "Overexposure, moving scene": (0, 0.98, 0.5, 0),
}


def load_photographs(data, rng):
    """Return linear 256×256 scenes."""
    if data is None:
        return [load_sample_scene(name, 256) for name in ("astronaut", "coffee", "chelsea", "rocket")]
    paths = rng.choice(list_files(data / "photos" / "train", IMAGE_SUFFIXES), 50, replace=False)
    return [resize_image(read_image(path), (256, 256)) ** DISPLAY_GAMMA for path in paths]


def load_calibrations(data, seed):
    rice = load_calibration(data and data / "rice" / "flatcam_prototype2_calibdata.mat")
    return {"Rice": rice, "synthetic": create_synthetic_calibration(seed, falloff=1.2)}


def study_dark_scenes(data, seed):
    """Compare the default with plain reconstruction for bright content on dark backgrounds."""
    rng = np.random.default_rng(seed)
    photographs = load_photographs(data, rng)
    for name, calibration in load_calibrations(data, seed).items():
        trial, simulator, results = RemovalTrial(calibration), CaptureSimulator(calibration), {}
        for index in range(DARK_SCENES_PER_CALIBRATION):
            kind, is_textured = DARK_SCENE_KINDS[index % len(DARK_SCENE_KINDS)], index % 5 == 0
            image = create_dark_scene(kind, rng, photographs[rng.integers(len(photographs))], is_textured)
            scene = image**DISPLAY_GAMMA
            if rng.random() < 0.25:  # a mosaic, which clips at the higher levels
                frame = trial.prepare(simulator.capture(scene, level=rng.uniform(0.2, 0.6)))
            else:
                frame = trial.prepare(simulate_planes(scene, calibration, rng))
            result = (
                trial.compute_loss(frame, image),
                bool(frame.source_fit.sources),
                frame.source_fit.is_subtracted,
            )
            results.setdefault("on a dim photograph" if is_textured else kind, []).append(result)
        for kind, rows in sorted(results.items()):
            losses, reported, subtracted = np.transpose(rows)
            print(
                f"{name}, {kind}: {len(rows)} scenes, {np.sum(~(losses <= 0.5))} lose over 0.5 dB "
                f"(worst {losses.max():.2f}), "
                f"{reported.sum():.0f} reported, {subtracted.sum():.0f} subtracted"
            )


def compute_errors(fit, row, column, share):
    """Return the position and fraction errors of the nearest source, the extra sources, and the decision."""
    errors = [
        (math.dist((s.row, s.column), (row, column)), abs(s.light_fraction - share)) for s in fit.sources
    ]
    return *min(errors, default=(math.inf, math.inf)), len(errors) > 1, fit.is_subtracted


def print_accuracy(title, errors):
    distances, fractions, has_extra, is_subtracted = np.transpose(errors)
    is_found = (distances <= 2) & (fractions <= 0.03)
    print(
        f"{title}: {is_found.sum()} of {len(errors)} within 2 pixels and 3 points (worst "
        f"{distances[is_found].max():.2f} pixels, {100 * fractions[is_found].max():.2f} points), "
        f"{is_subtracted.sum():.0f} subtracted, {has_extra.sum():.0f} with an extra source"
    )


def study_detection(data, seed):
    """Detect random LEDs on photographs, half of them with errors in the calibration."""
    rng, errors = np.random.default_rng(seed), []
    photographs = load_photographs(data, rng)
    for calibration in load_calibrations(data, seed).values():
        trial = RemovalTrial(calibration)
        for simulator in map(CaptureSimulator, (calibration, perturb_calibration(calibration, rng))):
            for _ in range(LEDS_PER_CALIBRATION):
                led, scene = create_random_led(rng, (256, 256)), photographs[rng.integers(len(photographs))]
                fit = trial.prepare(simulator.capture(scene, [led], rng.uniform(0.25, 0.5))).source_fit
                errors.append(compute_errors(fit, led.row, led.column, led.light))
    print_accuracy("Random LEDs", errors)


def score_removal(trial, frame_off, frame_on, ground_truth, source):
    """Return the loss with and without removal, then the streak ratio with, without, and with the LED off."""
    images = trial.render(frame_on), trial.render(frame_on, remove_sources=False), trial.render(frame_off)
    removed, kept, clean = (compare_images(image, ground_truth, [source]).psnr for image in images)
    return clean - removed, clean - kept, *(compute_streak_ratio(image, source) or 0 for image in images)


def print_removal(title, scores):
    loss, plain_loss, ratio, plain_ratio, clean_ratio = np.mean(scores, axis=0)
    print(
        f"{title}: loss {loss:.2f} dB ({plain_loss:.1f} without removal), "
        f"streak {ratio:.2f} ({plain_ratio:.1f} without removal, {clean_ratio:.2f} with the LED off)"
    )


def study_removal(data, seed):
    """Measure the loss of the network to a simulated LED."""
    calibration = create_synthetic_calibration(7)
    photographs = load_photographs(data, np.random.default_rng(seed))
    simulator, trial = CaptureSimulator(calibration), RemovalTrial(calibration)
    for fraction in (0.2, 0.5):
        rng, scores = np.random.default_rng(seed), []
        for index in range(REMOVAL_CASE_COUNT):
            scene = photographs[index % len(photographs)]
            led = Led(*rng.uniform(20, 236, 2), fraction, rng.uniform(0.4, 2))
            frames = (trial.prepare(simulator.capture(scene, leds, 0.5)) for leds in ([], [led]))
            source = BrightSource(led.row, led.column, (led.sigma, led.sigma), fraction, led.colour)
            scores.append(score_removal(trial, *frames, np.minimum(scene, 1) ** (1 / DISPLAY_GAMMA), source))
        print_removal(f"Simulated LED of {fraction:.0%}, mean of {len(scores)}", scores)


def study_reference(data, _):
    """Score the reference LEDs, and count the warnings on captures without one."""
    if data is None:
        return
    directory, errors = data / "reference", []
    reference = RemovalTrial(load_calibration(directory / "calibration.mat"))
    for name, led in json.loads((directory / "lamps" / "truth.json").read_text(encoding="utf-8")).items():
        off, on = (
            reference.prepare(open_frames(directory / kind / name)[0].raw) for kind in ("captures", "lamps")
        )
        errors.append(compute_errors(on.source_fit, **led))
        source = BrightSource(led["row"], led["column"], (1, 1), led["share"], (1, 1, 1))
        scores = score_removal(reference, off, on, read_image(directory / "pictures" / name), source)
        print_removal(f"Reference LED of {led['share']:.0%}", [scores])
    print_accuracy("Reference LEDs", errors)
    rice = RemovalTrial(load_calibrations(data, 0)["Rice"])
    for name, own, other in (("rice", rice, reference), ("reference", reference, rice)):
        for label, trial in (("own", own), ("other", other)):
            diagnoses = [
                diagnose_frame(trial.prepare(frame.raw)) for frame in open_frames(data / name / "captures")
            ]
            residuals = [diagnosis.fit_quality.residual for diagnosis in diagnoses]
            statuses = Counter(diagnosis.advice.status for diagnosis in diagnoses)
            print(
                f"{name} captures, {label} calibration: "
                f"residual {min(residuals):.2f} to {max(residuals):.2f}, {statuses}"
            )


def study_streams(data, seed):
    """Compare frames that are prepared from the previous one with the same frames prepared alone."""
    calibration = load_calibrations(data, seed)["Rice"]
    trial, simulator = RemovalTrial(calibration), CaptureSimulator(calibration)
    for title, (light, level, scene_speed, led_speed) in STREAM_CASES.items():
        rng, losses = np.random.default_rng(seed), []
        for name in ("coffee", "chelsea", "rocket"):
            frame, (row, column) = None, rng.uniform(30, 210, 2)
            for index in range(STREAM_FRAME_COUNT):
                scene = load_moving_scene(name, 256, int(scene_speed * index))
                leds = [Led(row, column + led_speed * index, light)] if light else []
                raw = simulator.capture(scene, leds, level)
                frame = trial.prepare(raw, frame)
                if index % 5 == 4:
                    fresh, ground_truth = trial.prepare(raw), np.minimum(scene, 1) ** (1 / DISPLAY_GAMMA)
                    tracked_psnr, fresh_psnr = (
                        compare_images(trial.render(item), ground_truth, fresh.source_fit.sources).psnr
                        for item in (frame, fresh)
                    )
                    losses.append(fresh_psnr - tracked_psnr)
        print(f"{title}: the stream loses {np.mean(losses):.2f} dB, at most {max(losses):.2f}")


STUDIES = {
    "dark": study_dark_scenes,
    "detection": study_detection,
    "removal": study_removal,
    "reference": study_reference,
    "streams": study_streams,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=f"any of {', '.join(STUDIES)}")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seed", type=int, default=1000)
    arguments = parser.parse_args()
    for study in arguments.studies:
        STUDIES[study](arguments.data, arguments.seed)
