"""Tolerances for results that a release computed with OpenCV 5."""

import cv2


def select_tolerance(opencv_5, opencv_4):
    """OpenCV 4 rounds interpolation positions to 1/32 pixel, which changes the release's own results too."""
    return opencv_4 if cv2.__version__.startswith("4.") else opencv_5
