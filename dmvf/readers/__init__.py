"""Users' files as matrices."""

from dmvf.readers.conversion import check_files, convert, open_files, read_views
from dmvf.readers.labels import open_labels

__all__ = ["check_files", "convert", "open_files", "open_labels", "read_views"]
