"""Open and check what a fit is given."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from dmvf.engine.arguments import choose_dtype, name_views
from dmvf.engine.engine import Engine
from dmvf.errors import InputError
from dmvf.storage.matrices import Matrix
from dmvf.storage.opening import as_matrix
from dmvf.storage.pairing import require_same_ids


@dataclass(frozen=True)
class Inputs:
    names: list[str]  # of `matrices`
    views: list[Matrix]  # the content, then any interactions
    n_content: int
    graph: Matrix | None
    dtype: np.dtype

    @property
    def content(self) -> list[Matrix]:
        return self.views[: self.n_content]

    @property
    def matrices(self) -> list[Matrix]:
        return self.views + ([] if self.graph is None else [self.graph])


def open_inputs(engine: Engine, content: Any, interactions: Any, graph: Any, dtype: Any) -> Inputs:
    sources = name_views(content, "content")
    n_content = len(sources)
    if interactions is not None:
        sources["interactions"] = interactions
    views = engine.open(sources)
    opened = None if graph is None else _open_graph(engine, graph, views)
    names = [*sources, *([] if graph is None else ["graph"])]
    return Inputs(names, views, n_content, opened, choose_dtype(dtype, views))


def open_start(engine: Engine, init: Any, inputs: Inputs, rank: int) -> list[Matrix]:
    if not isinstance(init, list | tuple) or len(init) not in (2, 3):
        raise InputError("init must be (W, Hs, Hu), or (W, Hs) without interactions.")
    sources = {"init W": init[0], **name_views(init[1], "init Hs")}
    if len(init) == 3 and init[2] is not None:
        sources["init Hu"] = init[2]
    factors = [engine.open({name: source})[0] for name, source in sources.items()]
    expected = [(len(inputs.views[0]), rank), *((rank, view.shape[1]) for view in inputs.views)]
    if (shapes := [factor.shape for factor in factors]) != expected:
        raise InputError(f"init has factors of shapes {shapes}. For this data and rank they must be {expected}.")
    require_same_ids([*inputs.views, factors[0]])
    if factors[0].is_sparse:
        raise InputError("init W is sparse. Pass it as a dense array.")
    return factors


def _open_graph(engine: Engine, graph: Any, views: Sequence[Matrix]) -> Matrix:
    (opened,), n_items = engine.open({"graph": graph}), len(views[0])
    if opened.shape != (n_items, n_items):
        raise InputError(
            f"{opened.name} has shape {opened.shape}. It needs a row and a column for each item: {(n_items, n_items)}."
        )
    columns = copy.copy(opened).with_ids(opened.column_ids, None)
    columns.name = f"the transpose of {opened.name}"
    require_same_ids([*views, opened, columns])
    if opened.in_memory and not opened.is_sparse:
        return as_matrix(
            scipy.sparse.csr_array(opened[:].astype(np.promote_types(opened.dtype, "f4"), copy=False)),
            "graph",
        )
    return opened
