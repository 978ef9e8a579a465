"""Users' files as matrices."""
