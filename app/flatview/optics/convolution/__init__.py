"""Cameras whose frame is the convolution of the scene with one PSF: phase masks and diffusers."""
