"""Users' files as streams of bytes or text, local or remote, compressed or not."""

import io
import lzma
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import fsspec
import pyarrow as pa

from dmvf.errors import DmvfError, InputError
from dmvf.readers.workspace import Workspace
from dmvf.storage import files

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd"}
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowInvalid)


def compression_of(url: str) -> str | None:
    return _COMPRESSIONS.get(os.path.splitext(url.lower())[1])


def suffix_of(url: str) -> str:
    """Return the ending that names the format: ".csv" for "a.CSV.gz"."""
    return os.path.splitext(os.path.splitext(url)[0] if compression_of(url) else url)[1].lower()


def in_natural_order(name: str) -> str:
    """A sort key by which part-2 comes before part-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Explain a failure to decode a file."""
    try:
        yield
    except (DmvfError, PermissionError):
        raise
    except _DAMAGE as error:
        raise InputError(f"{name} is truncated or damaged ({error}). Copy or save it again.") from error


@contextmanager
def open_bytes(url: str) -> Iterator[Any]:
    compression = compression_of(url)
    with ExitStack() as stack:
        file = stack.enter_context(files.filesystem(url).open(url, "rb"))
        if compression == "zstd":  # Python has none of its own before 3.14.
            file = io.BufferedReader(pa.CompressedInputStream(file, compression))
        elif compression:
            file = fsspec.compression.compr[compression](file, mode="rb")
        yield stack.enter_context(file)


@contextmanager
def open_text(url: str, encoding: str) -> Iterator[IO[str]]:
    try:
        with decoding(url), open_bytes(url) as file:
            yield io.TextIOWrapper(file, encoding)
    except UnicodeError as error:
        raise InputError(
            f"{url} is not text in {encoding.removesuffix('-sig')} ({error}). "
            "Name its encoding= (--encoding), such as cp1252 or utf-16."
        ) from None


def plain_file(work: Workspace, url: str) -> str:
    """Return a local, uncompressed file, for the formats that are not read from start to end."""
    if files.is_local(url) and not compression_of(url):
        return url
    with decoding(url), open_bytes(url) as file:
        return copy_to_file(work, file)


def copy_to_file(work: Workspace, source: Any) -> str:
    with open(path := work.new_file(), "wb") as target:
        shutil.copyfileobj(source, target)
    return path
