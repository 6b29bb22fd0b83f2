"""Measuring in the window: line profile, region statistics and slanted-edge MTF."""
