"""Checks of the host and the camera, each with a remedy."""
