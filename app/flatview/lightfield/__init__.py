"""Light-field reconstruction from one coded-aperture image (Naveen 2018)."""
