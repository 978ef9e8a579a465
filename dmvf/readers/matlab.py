"""Find the views and labels among a MATLAB file's variables, by structure and never by name."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy import sparse

from dmvf.errors import InputError
from dmvf.readers.matfile import read_variables
from dmvf.readers.streams import in_natural_order

Matrix: TypeAlias = np.ndarray | sparse.csr_array
Variables = dict[str, Any]

_SAMPLE_AXES = {None: (0, 1), "rows": (0,), "columns": (1,)}
_FLAGS = {"views=": "--variables", "labels=": "--label-name NAME or none", "samples=": "--samples"}


def read_mat(
    path: str | os.PathLike[str],
    *,
    views: str | Sequence[str] | None = None,
    labels: str | Literal[False] | None = None,
    samples: Literal["rows", "columns"] | None = None,
) -> tuple[list[Matrix], np.ndarray | None]:
    """Read a .mat file into memory, as a list of views (samples × features) and a label vector or None.

    Sparse views stay sparse. Labels keep their values, as int64 where all are whole. The options are
    needed only where the file is ambiguous, and the error then says which.

    Parameters
    ----------
    views
        The variables that hold views, each a matrix or a cell of matrices. By default the file's only
        cell of matrices or, without one, all its matrices in order of name (X1, X2, X10).
    labels
        The variable that holds labels, or False to read none. By default the only vector with one entry
        per sample. A cell that repeats one vector for each view counts as that vector.
    samples
        Whether samples are in the "rows" or "columns" of the views as MATLAB shows them.
    """
    variables = read_variables(Path(path).expanduser())
    try:
        names = [views] if isinstance(views, str) else views or _find_views(variables, labels)
        matrices = [matrix for name in names for matrix in _named_views(variables, name)]
        if labels is None:
            others = {name: value for name, value in variables.items() if name not in names}
            labels = _find_labels(others, matrices)
        vector = None if labels is False else _named_labels(variables, labels)
        return _samples_in_rows(matrices, vector, samples), vector
    except InputError as error:
        found = ", ".join(f"{name} ({_describe(value)})" for name, value in variables.items())
        flags = [flag for option, flag in _FLAGS.items() if option in str(error)]
        spelled = f" (On the command line: {', '.join(flags)}.)" if flags else ""
        raise InputError(f"{path}: {error}{spelled} Variables found: {found or 'none'}.") from None


def _find_views(variables: Variables, label_name: str | bool | None) -> list[str]:
    names = [name for name, value in variables.items() if name != label_name and _holds_views(value)]
    if not names:
        raise InputError("no variable is a matrix or a cell of matrices, so there are no views.")
    if len(names) == 1:
        return names
    if any(isinstance(variables[name], list) for name in names):
        raise InputError(f'the views could be in any of {names}; choose with views="NAME".')
    for name in names:
        if _is_one_hot(variables[name]):  # as a view, it would give the classes away
            raise InputError(f"{name} could be a view or one-hot labels; list the views with views=[...].")
    return sorted(names, key=in_natural_order)


def _holds_views(value: Any) -> bool:
    entries = value if isinstance(value, list) else [value]
    return any(_is_matrix(entry) and min(entry.shape) > 1 for entry in entries)


def _is_matrix(value: Any) -> bool:
    return getattr(value, "ndim", None) == 2


def _is_one_hot(matrix: Matrix) -> bool:
    ones = matrix == 1
    if ones.sum() != (matrix != 0).sum():
        return False
    return any((ones.sum(axis=axis) == 1).all() for axis in (0, 1))


def _named_views(variables: Variables, name: str) -> list[Matrix]:
    if name not in variables:
        raise InputError(f"there is no variable {name!r} for views=.")
    matrices = variables[name] if isinstance(variables[name], list) else [variables[name]]
    if not all(map(_is_matrix, matrices)):
        raise InputError(f"{name} is not a real matrix or a cell of them; choose others with views=.")
    return matrices


def _find_labels(variables: Variables, matrices: list[Matrix]) -> str | Literal[False]:
    """Return the name of the labels, or False if the file has none."""
    candidates = [
        (name, vector)
        for name, value in variables.items()
        for vector in _vectors(value)
        if not _is_list_of_names(vector)
    ]
    if not candidates:
        return False
    fitting = [(name, vector) for name, vector in candidates if all(len(vector) in m.shape for m in matrices)]
    names = list(dict.fromkeys(name for name, _ in fitting or candidates))
    advice = 'choose with labels="NAME", or read none with labels=False.'
    if not fitting:
        raise InputError(f"none of {names} has one label for each sample of every view; {advice}")
    if len(names) > 1 and not _all_equal([vector for _, vector in fitting]):
        raise InputError(f"the labels could be any of {names}; {advice}")
    return names[0]


def _is_list_of_names(vector: np.ndarray) -> bool:
    """Text that never repeats names words, samples or classes; it groups nothing."""
    return vector.dtype.kind == "U" and len(set(vector)) == len(vector)


def _named_labels(variables: Variables, name: str) -> np.ndarray:
    if name not in variables:
        raise InputError(f"there is no variable {name!r} for labels=.")
    vectors = _vectors(variables[name])
    if not vectors or not _all_equal(vectors):
        raise InputError(
            f"{name} is not a vector or a cell of equal vectors; "
            'choose another with labels="NAME", or read none with labels=False.'
        )
    vector = vectors[0]
    if vector.dtype.kind == "U":
        return vector
    with np.errstate(invalid="ignore"):  # NaN and huge values fail the comparison below
        integers = vector.astype(np.int64)
    return integers if np.array_equal(integers, vector) else vector


def _vectors(value: Any) -> list[np.ndarray]:
    """Return the value as 1-D arrays: one for a vector, several for a cell of vectors, else none."""
    if isinstance(value, list):
        if all(isinstance(entry, np.ndarray) and entry.size == 1 for entry in value):
            return _vectors(np.array([entry.item() for entry in value]))
        nested = [_vectors(entry) for entry in value]
        return [vector for vectors in nested for vector in vectors] if all(nested) else []
    if value is None or sum(size > 1 for size in value.shape) != 1:
        return []
    return [(value.toarray() if sparse.issparse(value) else value).ravel()]


def _all_equal(vectors: list[np.ndarray]) -> bool:
    # NaN marks an unlabelled sample; it cannot be looked for in text.
    with_nan = all(vector.dtype.kind == "f" for vector in vectors)
    return all(np.array_equal(vectors[0], vector, equal_nan=with_nan) for vector in vectors[1:])


def _samples_in_rows(matrices: list[Matrix], labels: np.ndarray | None, samples: str | None) -> list[Matrix]:
    shapes = [matrix.shape for matrix in matrices]
    known = set() if labels is None else {len(labels)}
    axes = [axis for axis in _SAMPLE_AXES[samples] if len({shape[axis] for shape in shapes} | known) == 1]
    if len(axes) == 2:
        raise InputError('samples could be in rows or in columns; pass samples="rows" or samples="columns".')
    if axes:
        return [_row_major(matrix, axes[0]) for matrix in matrices]
    # Views may be stored different ways round, but only labels tell that from a chance match of sizes.
    if samples is None and labels is not None and all(shape.count(len(labels)) == 1 for shape in shapes):
        return [_row_major(matrix, matrix.shape.index(len(labels))) for matrix in matrices]
    and_labels = "" if labels is None else f" and the {len(labels)} labels"
    raise InputError(
        f"the views of shapes {shapes}{and_labels} do not agree on the number of samples in "
        f"{samples or 'rows or in columns'}; check views=, labels= and samples=."
    )


def _row_major(matrix: Matrix, sample_axis: int) -> Matrix:
    matrix = matrix.T if sample_axis == 1 else matrix
    if sparse.issparse(matrix):
        return sparse.csr_array(matrix)
    return np.ascontiguousarray(matrix, dtype=matrix.dtype.newbyteorder("="))


def _describe(value: Any) -> str:
    if value is None:
        return "empty or unsupported"
    if isinstance(value, list):
        entries = ", ".join(map(_describe, value[:8]))
        return f"cell of {len(value)}: {entries}{', …' if len(value) > 8 else ''}"
    return "text" if value.dtype.kind == "U" else " × ".join(map(str, value.shape))
