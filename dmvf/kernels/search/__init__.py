"""The highest scores, and the largest values of sparse rows."""
