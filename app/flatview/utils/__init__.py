"""Errors, files, threads and array helpers that every layer uses."""
