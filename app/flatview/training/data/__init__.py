"""Training data: captured pairs, simulated captures and batch prefetching."""
