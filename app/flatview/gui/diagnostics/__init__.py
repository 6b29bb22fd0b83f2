"""Diagnostics in the live window: overlays, the dock and the comparison with a held frame."""
