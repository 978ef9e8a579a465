"""Users' files as matrices."""

from dmvf.readers.conversion import check_files, convert, open_files, read_views

__all__ = ["check_files", "convert", "open_files", "read_views"]
