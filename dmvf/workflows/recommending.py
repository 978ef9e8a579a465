"""What only a saved LCE gives: ranked lists, and its components' top features."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import scipy.sparse

import dmvf
from dmvf.base.parameters import require_choice
from dmvf.errors import InputError
from dmvf.kernels.blocks import slices
from dmvf.storage.scratch import Scratch
from dmvf.workflows.computing import DEFAULT_COMPUTING, Computing, require_safe
from dmvf.workflows.methods import is_lce
from dmvf.workflows.saved import fitted_ids, load_for_computing, load_model, write_results
from dmvf.workflows.values import NO_KEYWORDS, Json, Keywords

# The arguments that each kind of list takes.
_KINDS = {"users": {"content"}, "items": {"content", "user", "exclude"}, "similar": {"content", "item"}}


def recommend(
    model_path: str,
    output: str,
    *,
    what: Literal["users", "items", "similar"] = "users",
    n: int = 10,
    content: Sequence[str] = (),
    user: Sequence[str] | None = None,
    item: Sequence[str] | None = None,
    exclude: str | None = None,
    reading: Keywords = NO_KEYWORDS,
    overwrite: bool = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> Json:
    """Write lists of length `n`, and return `output` and `n_rows`.

    Parameters
    ----------
    what : "users", "items" or "similar"
        The best users for new items, the best items for users, or the fitted items most like others.
    content : paths
        The new items. For "items", the default is the fitted ones.
    user : IDs, for "items"
        The default is all users.
    item : IDs, for "similar"
        Fitted items, in place of `content`.
    exclude : path, for "items"
        Interactions to leave out.
    """
    require_safe([output], [model_path, *content, exclude], computing)
    _require_arguments_of(what, content=content, user=user, item=item, exclude=exclude)
    dmvf.check_table_path(output, overwrite=overwrite)
    computing = computing.beside(output)
    model = load_for_computing(model_path, computing)
    _require_lce(model, model_path)

    with _open_items(model, content, exclude, reading, computing) as (new, seen):
        with computing.connect():
            if what == "users":
                lists = model.recommend_users(new, n, as_table=True)
            elif what == "items":
                lists = model.recommend_items(user, new, n, exclude=seen, as_table=True)
            else:
                lists = model.similar_items(item, new, n, as_table=True)
        return write_results(lists, output, overwrite)


def describe_components(model_path: str, n: int = 10) -> Json:
    """Return the top `n` features of each of the `components`, and the model's `n_views`."""
    model = load_model(model_path)
    _require_lce(model, model_path)
    return {"components": model.top_features(n), "n_views": len(model.view_widths_)}


def _require_lce(model: Any, path: str) -> None:
    if not is_lce(model):
        raise InputError(f"{path} is a DeepMVC model, and this command needs LCE. Try `dmvf predict`.")


def _require_arguments_of(what: str, **arguments: Any) -> None:
    require_choice("what", what, list(_KINDS))
    allowed, given = _KINDS[what], {name for name, value in arguments.items() if value}
    if stray := given - allowed:
        fitting = next(kind for kind, names in _KINDS.items() if min(stray) in names)
        raise InputError(f"--{min(stray)} does not apply to --what {what}. Add --what {fitting}.")
    if what != "items" and len(given) != 1:
        raise InputError(f"--what {what} needs {' or '.join(f'--{name}' for name in sorted(allowed))}.")


@contextmanager
def _open_items(
    model: Any, content: Sequence[str], exclude: str | None, reading: Keywords, computing: Computing
) -> Iterator[tuple[list[Any] | None, Any]]:
    """Yield the new items' views, and the interactions to leave out, in the order of the items."""
    settings = {**reading, **computing.resources}
    if content:
        excluded = [[exclude]] if exclude else []
        with dmvf.open_files(content, *excluded, like=model, **settings) as (views, *seen):
            yield views, seen[0][0] if seen else None
    elif exclude:
        if settings.get("unmatched") == "keep":  # The fitted items are all there are.
            settings["unmatched"] = "drop"
        with _fitted_items(model, computing) as items, dmvf.open_files(items, exclude, **settings) as (_, log):
            yield None, log[0]
    else:
        yield None, None


@contextmanager
def _fitted_items(model: Any, computing: Computing) -> Iterator[str]:
    """Files are aligned with the first one given, so write an empty one that stands for the fitted items."""
    scratch = Scratch(computing.work_dir)
    try:
        path, parts = f"{scratch.new_folder()}/fitted-items.zarr", slices(len(model.embedding_), 1 << 20)
        blocks = (scipy.sparse.csr_array((rows.stop - rows.start, 1)) for rows in parts)
        dmvf.write_matrix(blocks, path, row_ids=fitted_ids(model))
        yield path
    finally:
        scratch.remove()
