"""Finds the lines of a CUDA program that must change for a TPU, by running it and reading it."""
