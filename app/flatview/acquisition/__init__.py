"""Acquisition from a camera: the capture thread, exposure control and recording."""
