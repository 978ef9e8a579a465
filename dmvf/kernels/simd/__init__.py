"""Vector instructions that Numba would not choose by itself."""
