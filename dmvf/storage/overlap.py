"""Keep what a task writes apart from what it reads, under any of their names."""

import os
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from dmvf.errors import InputError
from dmvf.storage import files, remote


def require_apart(output: files.Location, inputs: Iterable[files.Location]) -> None:
    """Refuse an output that is one of the inputs, lies inside one, or holds one."""
    for given in inputs:
        if overlaps(output, given):
            raise InputError(f"Writing {output} would change {given}. Choose a path apart from it.")


def require_outside(work_dir: files.Location, places: Iterable[files.Location]) -> None:
    """Refuse a folder for scratch data inside an input or an output. It may hold them: scratch gets a subfolder."""
    for place in places:
        if is_inside(files.locate(work_dir), files.locate(place)):
            raise InputError(f"work_dir (--work-dir) {work_dir} lies inside {place}. Choose a folder outside it.")


def overlaps(output: files.Location, given: files.Location) -> bool:
    url, source = files.locate(output), files.locate(given)
    # Whoever writes an output clears away its drafts.
    written = [url, files.beside(url, "partial"), files.beside(url, "old")]
    sources = [source, *_links_in(source)]
    return any(is_inside(a, b) or is_inside(b, a) for a in written for b in sources)


def is_inside(url: str, folder: str) -> bool:
    """Tell whether `url` is `folder` or lies in it, even by a hard link, a second mount or other capitals."""
    if files.is_local(url) != files.is_local(folder):
        return False
    if not files.is_local(url):
        return files.contains(_plain_url(folder), _plain_url(url))
    if os.path.exists(folder):
        for place in (Path(url), *Path(url).parents):
            with suppress(OSError):
                if place.samefile(folder):
                    return True
    return Path(url).is_relative_to(folder)


def _plain_url(url: str) -> str:
    """s3:// and s3a:// are one place."""
    return posixpath.normpath(f"{remote.system_class(url).__name__}/{url.partition('://')[2]}")


def _links_in(url: str) -> Iterator[str]:
    """Yield where the symbolic links in a folder lead."""
    if files.is_local(url):
        with suppress(OSError), os.scandir(url) as entries:  # Reading it will report any fault.
            for entry in entries:
                if entry.is_symlink():
                    yield files.locate(entry.path)
                elif entry.is_dir():
                    yield from _links_in(entry.path)
