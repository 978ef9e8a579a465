"""Users' files as streams of bytes or text, local or remote, compressed or not."""

import codecs
import io
import itertools
import lzma
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Any

import fsspec
import pyarrow as pa

from dmvf.errors import DmvfError, InputError
from dmvf.readers.workspace import Workspace
from dmvf.storage import files

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd"}
_PROBED_MB = 64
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
        file = stack.enter_context(files.open_to_read(url))
        if compression == "zstd":  # Python has none of its own before 3.14.
            file = io.BufferedReader(pa.CompressedInputStream(file, compression))
        elif compression:
            file = fsspec.compression.compr[compression](file, mode="rb")
        yield stack.enter_context(file)


@contextmanager
def open_text(url: str, encoding: str | None) -> Iterator[IO[str]]:
    encoding = encoding or find_encoding(url)
    try:
        with decoding(url), open_bytes(url) as file:
            yield io.TextIOWrapper(file, "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding)
    except UnicodeError as error:
        raise _not_text(url, f"{encoding} ({error})") from None


def find_encoding(url: str) -> str:
    with decoding(url), open_bytes(url) as file:
        try:
            # What is valid as UTF-8 is never guessed at, since a guess could garble it.
            for _ in itertools.islice(codecs.iterdecode(iter(partial(file.read, 1 << 20), b""), "utf-8"), _PROBED_MB):
                pass
        except UnicodeDecodeError as error:
            import charset_normalizer

            found = charset_normalizer.from_bytes(error.object, cp_isolation=["utf_16", "utf_32", "cp1252"]).best()
            if found is None:
                raise _not_text(url, "UTF-8, UTF-16 or Windows-1252") from None
            return found.encoding
    return "utf-8"


def _not_text(url: str, encodings: str) -> InputError:
    return InputError(
        f"{url} is not text in {encodings}. Name its encoding= (--encoding), such as cp1250 or shift_jis, "
        "or give it the ending of its format."
    )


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
