"""Nearest centres, and the sums of clusters."""
