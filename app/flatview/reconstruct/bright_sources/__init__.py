"""Detection, subtraction and redrawing of bright point sources, and repair of clipped pixels."""
