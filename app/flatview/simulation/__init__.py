"""Simulated masks, optics, sensors, scenes and monitors."""
