"""Passes over row blocks as Dask graphs, the places of their data, and the memory plan."""
