"""Frame diagnostics: exposure, bright sources and the fit to the forward model."""
