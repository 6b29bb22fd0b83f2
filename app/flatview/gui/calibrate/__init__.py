"""The calibration wizard and the focus control."""
