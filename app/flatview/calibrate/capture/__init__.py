"""Capture of known patterns with a camera that faces a monitor."""
