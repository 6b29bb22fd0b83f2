"""File formats: images, captures, datasets, calibrations and recordings."""
