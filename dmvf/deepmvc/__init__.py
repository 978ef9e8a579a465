"""Auto-weighted multi-view clustering via deep matrix decomposition (Huang, Kang and Xu, 2020)."""
