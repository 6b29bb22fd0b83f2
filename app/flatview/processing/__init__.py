"""The pipeline, the tone mapper, and the batch workflows that use them."""
