"""Speed measurements. Each benchmark module has `run_benchmark(data_directory)`, which yields metrics."""
