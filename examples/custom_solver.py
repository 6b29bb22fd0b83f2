"""Solve min ‖A x − y‖² + λ‖x‖² subject to x ≥ 0 on flatview's operator, by ADMM.

python examples/custom_solver.py capture.png --calibration mine.mat --out solution.npy
"""

import argparse
from pathlib import Path

import numpy as np

import flatview

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("capture", nargs="?", help="default: a frame of the simulator")
parser.add_argument("--calibration", help="default: the bundled one")
parser.add_argument("--out", type=Path, default="solution.npy", help="gets the linear RGB image")
arguments = parser.parse_args()

calibration = flatview.load_calibration(arguments.calibration)
with flatview.open_camera(arguments.capture or "sim:still", calibration) as camera:
    measurement = flatview.preprocess_frame(camera.read_frame(), calibration)

operator = flatview.create_operator(calibration)
weight = 0.04 * operator.norm**2  # λ
penalty = 2 * weight  # ρ of ADMM
scene = dual = np.zeros(operator.input_shape, np.float32)
for _ in range(30):
    estimate = operator.solve_proximal(scene - dual, measurement, step_size=1 / penalty)
    scene = np.maximum(estimate + dual, 0) * penalty / (penalty + weight)  # replace this with your prior
    dual = dual + estimate - scene

residual = np.linalg.norm(operator.forward(scene) - measurement) / np.linalg.norm(measurement)
print(f"relative residual: {residual:.3f}")
with arguments.out.open("xb") as file:
    np.save(file, operator.convert_to_image(scene))
