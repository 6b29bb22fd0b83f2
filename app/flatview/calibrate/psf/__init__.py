"""Calibration of a phase-mask or diffuser camera from its PSF."""
