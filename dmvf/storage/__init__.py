"""Matrices, models and checkpoints as Zarr, on disk or in an object store."""
