"""Calibration of a camera: the workflow, its capture procedure and the solvers."""
