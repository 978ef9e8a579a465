"""Arithmetic on one in-memory block of rows. NumPy and Numba only."""
