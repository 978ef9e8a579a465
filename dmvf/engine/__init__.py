"""Dask graphs over row blocks, the memory plan behind them, and clusters to run them on."""
