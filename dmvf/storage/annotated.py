"""AnnData and MuData objects. Neither library is imported: a user who has such an object has done that."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from dmvf.errors import InputError, listed
from dmvf.storage.ids import Ids, id_blocks
from dmvf.storage.instances import is_instance
from dmvf.storage.spelling import as_ids


def is_anndata(value: Any) -> bool:
    return is_instance(value, "anndata", "AnnData")


def is_mudata(value: Any) -> bool:
    return is_instance(value, "mudata", "MuData")


def is_annotated(value: Any) -> bool:
    return is_anndata(value) or is_mudata(value)


def is_backed_sparse(value: Any) -> bool:
    """Tell a sparse matrix that anndata has left in its file."""
    return any(is_instance(value, "anndata.abc", kind) for kind in ("CSRDataset", "CSCDataset"))


def are_default_names(ids: Ids) -> bool:
    """AnnData numbers the rows and columns that nobody named: "0", "1", …"""
    names = itertools.chain.from_iterable(id_blocks(ids))
    return all(str(name) == str(number) for number, name in enumerate(names))


def names_as_ids(names: Any) -> np.ndarray | None:
    return None if are_default_names(ids := as_ids(names)) else ids


def modalities_of(data: Any) -> dict[str, Any]:
    """Return a MuData's modalities. Those in memory that have all its cells get their order, for results to share."""
    cells = data.obs_names

    def in_order(modality: Any) -> Any:
        own = modality.obs_names
        is_shuffled = not own.equals(cells) and own.is_unique and own.sort_values().equals(cells.sort_values())
        return modality[cells] if is_shuffled and not modality.isbacked else modality

    return {name: in_order(modality) for name, modality in data.mod.items()}


def only_anndata(data: Any, name: str) -> Any:
    if not is_mudata(data):
        return data
    if len(data.mod) != 1:
        raise InputError(
            f"{name} is a MuData with the modalities {listed(data.mod)}, where one matrix is needed. "
            "Pass one of them, or take them all through dmvf.convert or dmvf.open_files."
        )
    return only_anndata(next(iter(modalities_of(data).values())), name)


def require_same_cells(views: Mapping[str, Any]) -> None:
    """Estimators pair rows by position. Even default names differ if one object was shuffled or filtered."""
    named = [(name, view.obs_names) for name, view in views.items() if is_anndata(view)]
    for (first, expected), (name, cells) in itertools.pairwise(named):
        if not cells.equals(expected):
            raise InputError(
                f"{first} and {name} do not have the same cells in the same order ({len(expected):,} and "
                f"{len(cells):,} obs_names). Pass them through dmvf.open_files, which matches cells by name."
            )
