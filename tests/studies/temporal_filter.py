"""Flicker, gain and worst loss of the temporal filter: `python tests/studies/temporal_filter.py`."""

import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from flatview import load_calibration
from flatview.optics.frame import RawFrame
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.reconstruct.temporal import CoefficientFilter
from flatview.utils.threads import single_threaded_libraries
from support.sequences import MOTIONS, compare_sequence, compute_flicker, simulate_sequence


def main():
    calibration = load_calibration(*sys.argv[1:])
    pipeline = Pipeline(PipelineConfig(calibration, thread_count=1))
    plain, filtered, gains = compare_sequence(pipeline, "still", 100)
    print(f"still: {gains[29]:+.2f} dB after 30 frames, {gains[-1]:+.2f} dB after 100")
    for label, frames in (("frames 30 to 60", slice(30, 60)), ("frames 60 to 100", slice(60, 100))):
        flicker = [255 * compute_flicker(images[frames]) for images in (plain, filtered)]
        print(f"  flicker over {label}: {flicker[0]:.2f} grey levels without, {flicker[1]:.2f} with")
    for motion in MOTIONS:
        gains = compare_sequence(pipeline, motion, 36, still_count=16)[2][16:]
        frame_filter, times = CoefficientFilter(pipeline.operator, pipeline.operator.truncation_ranks), []
        for _, raw in simulate_sequence(calibration, motion, 12, still_count=3):
            frame, start_time = pipeline.prepare_frame(RawFrame(raw)), time.thread_time()
            frame_filter.filter_frame(frame)
            times.append(1000 * (time.thread_time() - start_time))
        print(
            f"{motion}: worst {gains.min():+.2f} dB, mean {gains.mean():+.2f} dB, {np.median(times):.2f} ms"
        )


if __name__ == "__main__":
    with single_threaded_libraries:
        main()
