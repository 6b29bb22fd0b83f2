"""Image quality metrics, the evaluator and its figures. Imports no torch."""
