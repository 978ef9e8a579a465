"""Find the views and labels among a MATLAB file's variables, by structure and never by name."""

import warnings
from typing import Any, Literal

import numpy as np

from dmvf.errors import InputError
from dmvf.readers.label_forms import is_one_hot, repeated_labels, whole_if_possible
from dmvf.readers.matlab.variables import read_variables
from dmvf.readers.reading import Reading
from dmvf.readers.streams import in_natural_order, plain_file
from dmvf.readers.views import View, require_plausible
from dmvf.readers.workspace import Workspace
from dmvf.storage.matrices import Matrix
from dmvf.storage.opening import as_matrix

Variables = dict[str, Any]

_FLAGS = {"views=": "--variables", "labels=": "--label-name NAME or none", "samples=": "--samples"}
# As loaded, as turned, and in the hands of whoever reads them next.
_COPIES_IN_MEMORY = 4


class _ChoiceError(Exception):
    """The variables do not settle how to read them."""


def read_mat(work: Workspace, url: str, reading: Reading) -> tuple[list[View], np.ndarray | None]:
    """By default the views are the only cell of matrices or, without one, all matrices in order of name.

    The labels are the only vector with one entry per sample, which a cell or a matrix may repeat for each view.
    """
    variables, n_stale = read_variables(work, plain_file(work, url), url)
    try:
        names = reading.views or _find_views(variables, reading.labels, n_stale)
        matrices = [matrix for name in names for matrix in _named_views(variables, name)]
        label_name = reading.labels
        if label_name is None:
            label_name = _find_labels({name: x for name, x in variables.items() if name not in names}, matrices)
        labels = None if label_name is False else _named_labels(variables, label_name)
        # A vector that was merely found, and never repeats, may as well describe the features.
        are_labels = labels is not None and (reading.labels is not None or len(np.unique(labels)) < len(labels))
        axes = _sample_axes(matrices, None if labels is None else len(labels), are_labels, reading.samples)
    except _ChoiceError as error:
        found = ", ".join(f"{name} ({_describe(value)})" for name, value in variables.items())
        flags = [flag for option, flag in _FLAGS.items() if option in str(error)]
        spelled = f" (On the command line: {', '.join(flags)}.)" if flags else ""
        raise InputError(f"{url}: {error}{spelled} Variables found: {found or 'none'}.") from None
    if n_stale:
        warnings.warn(f"Ignored the last {n_stale:,} bytes of {url}, which are not a MATLAB variable.", stacklevel=2)
    in_memory = _COPIES_IN_MEMORY * sum(matrix.nbytes for matrix in matrices) <= work.spare_bytes
    names = [f"view {place} of {url}" for place in range(len(matrices))] if len(matrices) > 1 else [url]
    return [_as_view(work, *view, in_memory) for view in zip(names, matrices, axes, strict=True)], labels


def _shape(matrix: Matrix) -> tuple[int, int]:
    """As MATLAB shows it."""
    return matrix.shape[1], matrix.shape[0]


def _find_views(variables: Variables, label_name: str | bool | None, n_stale: int) -> list[str]:
    names = [name for name, value in variables.items() if name != label_name and _holds_views(value)]
    if len(names) > 1:
        names = [name for name in names if isinstance(variables[name], list) or not _vectors(variables[name])] or names
    has_cell = any(isinstance(variables[name], list) for name in names)
    if n_stale and not has_cell:  # A variable with a damaged tag looks like stale bytes.
        raise _ChoiceError(
            f"the last {n_stale:,} bytes are damaged or stale, and may hold a view; copy the file again, "
            "or list the views with views=[...]."
        )
    if not names:
        raise _ChoiceError("no variable is a matrix or a cell of matrices, so there are no views.")
    if len(names) == 1:
        return names
    if has_cell:
        raise _ChoiceError(f'the views could be in any of {names}; choose with views="NAME".')
    for name in names:
        if is_one_hot(variables[name]):  # as a view, it would give the classes away
            raise _ChoiceError(f"{name} could be a view or one-hot labels; list the views with views=[...].")
    return sorted(names, key=in_natural_order)


def _holds_views(value: Any) -> bool:
    entries = value if isinstance(value, list) else [value]
    return any(isinstance(entry, Matrix) and min(entry.shape) > 1 for entry in entries)


def _named_views(variables: Variables, name: str) -> list[Matrix]:
    if name not in variables:
        raise _ChoiceError(f"there is no variable {name!r} for views=.")
    matrices = variables[name] if isinstance(variables[name], list) else [variables[name]]
    if not all(isinstance(matrix, Matrix) for matrix in matrices):
        raise _ChoiceError(f"{name} is not a real matrix or a cell of them; choose others with views=.")
    return matrices


def _find_labels(variables: Variables, matrices: list[Matrix]) -> str | Literal[False]:
    """Return the name of the labels, or False if the file has none."""
    candidates = [(name, x) for name, value in variables.items() for x in _vectors(value) if not _is_list_of_names(x)]
    if not candidates:
        return False
    fitting = [(name, x) for name, x in candidates if all(max(x.shape) in matrix.shape for matrix in matrices)]
    names = list(dict.fromkeys(name for name, _ in fitting or candidates))
    advice = 'choose with labels="NAME", or read none with labels=False.'
    if not fitting:
        raise _ChoiceError(f"none of {names} has one label for each sample of every view; {advice}")
    if len(names) > 1 and not _all_equal([vector for _, vector in fitting]):
        raise _ChoiceError(f"the labels could be any of {names}; {advice}")
    return names[0]


def _is_list_of_names(vector: Any) -> bool:
    """Text that never repeats names words, samples or classes; it groups nothing."""
    return vector.dtype.kind == "U" and len(set(vector)) == len(vector)


def _named_labels(variables: Variables, name: str) -> np.ndarray:
    if name not in variables:
        raise _ChoiceError(f"there is no variable {name!r} for labels=.")
    vectors = _vectors(variables[name])
    if not vectors or not _all_equal(vectors):
        raise _ChoiceError(
            f"{name} is not a vector, or a cell or matrix of equal vectors; "
            'choose another with labels="NAME", or read none with labels=False.'
        )
    vector = np.ravel(vectors[0])
    return vector if vector.dtype.kind == "U" else whole_if_possible(vector)


def _vectors(value: Any) -> list[Any]:
    """Return one for a vector or a matrix that repeats it, several for a cell of vectors, else none.

    A `Matrix` of one row or column stays unread.
    """
    if isinstance(value, list):
        if all(not isinstance(entry, list | None) and max(entry.shape) == 1 for entry in value):
            return _vectors(np.array([np.asarray(entry).item() for entry in value]))
        nested = [_vectors(entry) for entry in value]
        return [vector for vectors in nested for vector in vectors] if all(nested) else []
    if isinstance(value, Matrix) and min(value.shape) > 1:
        value = repeated_labels(value)
    return [value] if value is not None and min(value.shape) > 0 and max(value.shape) > 1 else []


def _all_equal(vectors: list[Any]) -> bool:
    # NaN marks an unlabelled sample; it cannot be looked for in text.
    with_nan, first = all(vector.dtype.kind == "f" for vector in vectors), np.ravel(vectors[0])
    return all(np.array_equal(first, np.ravel(vector), equal_nan=with_nan) for vector in vectors[1:])


def _sample_axes(matrices: list[Matrix], n_labels: int | None, are_labels: bool, samples: str | None) -> list[int]:
    """Only the user or the labels can say that samples are in columns. Sizes may agree by chance."""
    shapes = list(map(_shape, matrices))
    known = set() if n_labels is None else {n_labels}
    allowed = {None: (0, 1), "rows": (0,), "columns": (1,)}[samples]
    axes = [axis for axis in allowed if len({shape[axis] for shape in shapes} | known) == 1]
    if len(axes) == 2:
        raise _ChoiceError('samples could be in rows or in columns; pass samples="rows" or samples="columns".')
    if axes == [1] and samples is None and not are_labels:
        raise _ChoiceError(
            f"the views of shapes {shapes} agree{' with the vector' if known else ''} only in their columns; "
            'if those are the samples, pass samples="columns".'
        )
    if axes:
        return axes * len(shapes)
    if samples is None and are_labels and n_labels and all(shape.count(n_labels) == 1 for shape in shapes):
        return [shape.index(n_labels) for shape in shapes]  # They are stored different ways round.
    and_labels = "" if n_labels is None else f" and the {n_labels} labels"
    raise _ChoiceError(
        f"the views of shapes {shapes}{and_labels} do not agree on the number of samples in "
        f"{samples or 'rows or in columns'}; check views=, labels= and samples=."
    )


def _as_view(work: Workspace, name: str, stored: Matrix, sample_axis: int, in_memory: bool) -> View:
    """`stored` has MATLAB's columns as its rows."""
    if stored.is_sparse:
        require_plausible(name, stored.shape if sample_axis else _shape(stored), stored.n_values)
    try:
        if in_memory:
            values = stored[:] if sample_axis else stored[:].T
            return View(name, as_matrix(values if stored.is_sparse else np.ascontiguousarray(values), name))
        return View(name, work.store(stored, name)) if sample_axis else View(name, stored).transposed(work)
    except InputError as error:
        raise InputError(f"{name} is damaged. {error}") from error


def _describe(value: Any) -> str:
    if value is None:
        return "empty or unsupported"
    if isinstance(value, list):
        entries = ", ".join(map(_describe, value[:8]))
        return f"cell of {len(value)}: {entries}{', …' if len(value) > 8 else ''}"
    return " × ".join(map(str, _shape(value))) if isinstance(value, Matrix) else "text"
