"""Frames, Bayer geometry, calibrations, preprocessing and the forward operators."""
