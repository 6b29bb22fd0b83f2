"""Reconstruction methods behind one protocol, and the frame preparation that they share."""
