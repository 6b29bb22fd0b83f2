"""Sweep the exposure, and check that the linear image is proportional to it.

python examples/exposure_sweep.py --source spinnaker --calibration mine.mat --out sweep
"""

import argparse
from pathlib import Path

import numpy as np

import flatview

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--source", default="sim:still")
parser.add_argument("--calibration", help="default: the camera's own, or the bundled one")
parser.add_argument("--out", type=Path, default=Path("sweep"), help="gets a linear TIFF for each exposure")
arguments = parser.parse_args()

with flatview.open_camera(arguments.source, arguments.calibration) as camera:
    reconstruct = flatview.reconstructor("tikhonov", camera.calibration, output="linear")
    print("exposure_ms,mean_light,light_per_ms")
    for exposure_ms in (1, 2, 4, 8):
        camera.configure(exposure_ms=exposure_ms, gain_db=0)
        frame = camera.read_frame()
        mean_light = np.mean(reconstruct(frame))
        print(f"{exposure_ms},{mean_light:.5g},{mean_light / exposure_ms:.5g}")
        reconstruct.save_image(frame, arguments.out / f"{exposure_ms}ms.tiff")
