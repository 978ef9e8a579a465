"""The parts of a table that is a folder."""

import posixpath

import pyarrow.parquet

from dmvf.errors import InputError, listed
from dmvf.readers.streams import decoding, in_natural_order, open_bytes, suffix_of
from dmvf.storage import files, remote

# Folders in which a table's format notes which of its files are current.
_JOURNALS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "_spark_metadata": "Spark streaming"}


def list_parts(url: str) -> list[str]:
    if not files.is_folder(url):
        return [url]
    sizes = {name: details["size"] for name, details in remote.files_under(url).items()}
    _refuse_versioned(url, list(sizes))
    # Spark leaves _SUCCESS and .crc files.
    names = [n for n, size in sizes.items() if size and not any(_is_hidden(word) for word in n.split("/"))]
    if len({suffix_of(name) for name in names}) != 1:
        raise InputError(
            f"{url} is neither a finished Zarr store nor a folder of a table's parts, all of one format; "
            f"it holds: {listed(sorted(names), 5) or 'nothing'}. Name one file, or keep only the parts in it."
        )
    if "_metadata" in sizes:
        _refuse_unlisted(url, names)
    return [f"{url}/{name}" for name in sorted(names, key=in_natural_order)]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _refuse_versioned(url: str, names: list[str]) -> None:
    """Such a table keeps the files that it has replaced, beside the current ones."""
    words = {word for name in names for word in name.split("/")}
    root = url
    while "=" in posixpath.basename(root):  # One partition of a table
        root = posixpath.dirname(root)
    words |= set() if root == url else set(files.names_in(root))
    kinds = [kind for journal, kind in _JOURNALS.items() if journal in words]
    if posixpath.basename(root) == "data" and files.exists(beside := f"{posixpath.dirname(root)}/metadata"):
        words |= set(files.names_in(beside))
    kinds += ["Iceberg"] * any(word.endswith(".metadata.json") for word in words)
    kinds += ["Databricks"] * (sum(word.startswith("_committed_") for word in words) > 1)
    if kinds:
        raise InputError(
            f"{url} is a {kinds[0]} table, whose folder also keeps superseded files. Export its current version as "
            "plain Parquet, or load it with its own library and pass the frame or Arrow table."
        )
    if "_temporary" in words:
        raise InputError(
            f"{url} has files in _temporary, so it is still being written, or that failed. Write it again."
        )


def _refuse_unlisted(url: str, names: list[str]) -> None:
    """Dask leaves the further parts of a larger table that it writes over. `_metadata` lists the current ones."""
    with decoding(f"{url}/_metadata"), open_bytes(f"{url}/_metadata") as file:
        summary = pyarrow.parquet.read_metadata(file)
    current = {summary.row_group(group).column(0).file_path for group in range(summary.num_row_groups)}
    if any(current) and (odd := current ^ set(names)):
        raise InputError(
            f"The _metadata of {url} and its files differ in {listed(sorted(odd), 5)}: these are superseded, or "
            "missing. Write the table again into an empty folder, or remove _metadata if it is out of date."
        )
