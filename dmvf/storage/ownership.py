"""Tell what dmvf wrote, which `overwrite` may replace, from all else."""

import hashlib
import json
import os
import re
from contextlib import suppress

from dmvf.errors import OutputExistsError, listed
from dmvf.storage import files, metadata

# A checkpoint's folders.
STATE, GRAPH = r"state-\d+-[0-9a-f]{8}", "built-graph"
PARQUET_MARK = {"written_by": "dmvf"}

_MATRIX_PARTS = ("data", "indices", "indptr", "row_ids", "column_ids", "bytes", "offsets")
# Metadata, chunks, drafts of either, and what file managers and NFS leave in any folder.
_STORE_FILE = re.compile(r"zarr\.json|c(\.\d+)+|\..+\.dmvf-\w+|\.DS_Store|Thumbs\.db|\.nfs[0-9a-f]+")
# The columns of the commands' tables.
_EXPORT = re.compile(
    r"id,label,outlier_score,margin|item,user,score|(item|user),rank,(user|item|similar_item),score"
    r"|id(,(component|cluster)_\d+)+"
)
_CSV_ATTRIBUTE, _HEADER_BYTES = "user.dmvf.header", 1 << 20


def not_own(url: str) -> OutputExistsError:
    return OutputExistsError(
        f"{url} exists and is not a finished output of dmvf's, so dmvf will not replace it. "
        "Move or remove it, or choose another path."
    )


def require_own_store(url: str) -> None:
    """Refuse all but a store that dmvf wrote, and that holds nothing else. Its arrays may be damaged."""
    try:
        record = json.loads(files.read(f"{url}/{metadata.FILE_NAME}"))["attributes"]["dmvf"]
        parts = {*_MATRIX_PARTS, *record.get("arrays", ()), *record.get("views", ())}
    except (
        FileNotFoundError,
        NotADirectoryError,
        IsADirectoryError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ):
        raise not_own(url) from None
    parts |= {"labels"} if record.get("labels") else set()

    def is_part(name: str) -> bool:
        *folders, file = name.split("/")
        is_saved_state = record.get("kind") == "checkpoint" and re.match(f"({STATE}|{GRAPH})/", name)
        # An object store may list a folder as a file without a name.
        return bool((is_saved_state or parts.issuperset(folders)) and (not file or _STORE_FILE.fullmatch(file)))

    if others := sorted(name for name in files.names_under(url) if not is_part(name)):
        raise OutputExistsError(
            f"{url} holds files that are no part of the store, so dmvf will not replace it: {listed(others, 3)}. "
            "Move them out, or choose another path."
        )


def first_bytes(url: str, count: int) -> bytes:
    with files.open_to_read(url) as file:
        return file.read(count)


def is_own_report(url: str) -> bool:
    page = first_bytes(url, 64 << 20)
    return page.startswith(b"<!doctype html>") and b"<footer>Made by dmvf " in page


def may_be_own_table(url: str) -> bool:
    """Judge a table before the columns of its successor are known."""
    return _quoted_names(_header(url)) is not None if _is_csv(url) else is_own_table(url)


def is_own_table(url: str, successor: str | None = None) -> bool:
    """A CSV file has no room for a mark, so it is known by its header: a command's, or that of its `successor`."""
    if not _is_csv(url):
        return _is_own_parquet(url)
    header = _header(url)
    if _EXPORT.fullmatch(_quoted_names(header) or "") or (successor and header == _header(successor)):
        return True
    with suppress(OSError, AttributeError):
        return os.getxattr(url, _CSV_ATTRIBUTE) == hashlib.sha256(header).digest()
    return False


def mark_csv(url: str) -> None:
    """Where files have extended attributes, a table of any columns can be known again."""
    if files.is_local(url):
        with suppress(OSError, AttributeError):
            os.setxattr(url, _CSV_ATTRIBUTE, hashlib.sha256(_header(url)).digest())


def _is_csv(url: str) -> bool:
    return url.lower().endswith(".csv")


def _header(url: str) -> bytes:
    """Arrow quotes every name, so its header ends at the first quote that ends a line."""
    return first_bytes(url, _HEADER_BYTES).partition(b'"\n')[0]


def _quoted_names(header: bytes) -> str | None:
    return header[1:].replace(b'","', b",").decode(errors="replace") if header.startswith(b'"') else None


def _is_own_parquet(url: str) -> bool:
    import pyarrow.parquet

    with suppress(pyarrow.ArrowInvalid), files.open_to_read(url) as file:
        found = pyarrow.parquet.read_metadata(file)
        notes = {key.decode(): note for key, note in (found.metadata or {}).items()}
        is_unmarked_export = list(notes) == ["ARROW:schema"] and _EXPORT.fullmatch(",".join(found.schema.names))
        return bool(is_unmarked_export) or all(notes.get(key) == note.encode() for key, note in PARQUET_MARK.items())
    return False
