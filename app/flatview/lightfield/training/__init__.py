"""Networks, code learning and training for the coded aperture. Requires the `train` extra."""
