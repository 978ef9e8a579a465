"""Checking, hashing, weighting and grouping values."""
