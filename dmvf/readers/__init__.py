"""Users' files as matrices."""

from dmvf.readers.conversion import convert, open_files, read_views

__all__ = ["convert", "open_files", "read_views"]
