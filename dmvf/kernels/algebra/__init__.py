"""Products, and steps of non-negative least squares."""
