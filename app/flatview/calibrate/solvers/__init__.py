"""Solvers that estimate a calibration from captures of known scenes."""
