"""Streaming pieces that both methods use."""
