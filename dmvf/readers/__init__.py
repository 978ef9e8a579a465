"""Users' files as matrices."""

from dmvf.readers.matlab import read_views

__all__ = ["read_views"]
