"""Find the views and labels among the named arrays of an .npz, HDF5 or Zarr file."""

from collections.abc import Mapping

from dmvf.errors import InputError, listed, suggest
from dmvf.readers.options import Reading
from dmvf.readers.streams import in_natural_order


def choose_arrays(url: str, shapes: Mapping[str, tuple[int, ...]], reading: Reading) -> tuple[list[str], str | None]:
    """Return the views' names, by default every matrix's, and that of the labels if the user gave it."""
    for name in (*reading.views, *([reading.labels] if reading.labels else [])):
        if name not in shapes:
            raise InputError(f"{url} holds no {name!r}. {suggest(name, shapes)}")
    labels = reading.labels or None
    if reading.views:
        return list(reading.views), labels
    matrices = [name for name, shape in shapes.items() if len(shape) == 2 and name != labels]
    if not matrices:
        raise InputError(f"{url} holds no matrix, only: {listed(shapes) or 'nothing'}. Save one with two dimensions.")
    if len(matrices) > 1 and any(1 in shapes[name] for name in matrices):
        raise InputError(
            f"One of {listed(matrices)} in {url} is a vector, and could be a view or labels. "
            "Name the views= (--variables), or the labels= (--label-name)."
        )
    return sorted(matrices, key=in_natural_order), labels
