"""Users' files as matrices."""

from dmvf.readers.conversion import check_files, convert, open_files, read_views
from dmvf.readers.options import suggest

__all__ = ["check_files", "convert", "open_files", "read_views", "suggest"]
