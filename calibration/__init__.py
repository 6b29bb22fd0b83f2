"""The shipped calibration of the Rice prototype."""
