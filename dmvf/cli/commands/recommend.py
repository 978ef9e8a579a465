"""`dmvf recommend` and `dmvf components`."""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import dmvf
from dmvf.cli import options, using
from dmvf.cli.inputs import open_inputs
from dmvf.cli.parser import Commands, Result
from dmvf.errors import InputError

# For each kind of list: the columns that name its owner and its entries, and the options that it takes.
_KINDS = {
    "users": ("item", "user", {"content"}),
    "items": ("user", "item", {"content", "user", "exclude"}),
    "similar": ("item", "similar_item", {"content", "item"}),
}


def register(commands: Commands) -> None:
    parser = commands.add(
        "recommend", "write the best users for new items, items for users, or similar items", _recommend
    )
    parser.add_argument("--what", choices=_KINDS, default="users", help="what the lists hold (default: users)")
    parser.add_argument("-n", "--n", type=int, default=10, help="the length of each list (default: 10)")
    parser.add_argument(
        "--content",
        action="append",
        default=[],
        metavar="PATH",
        help="new items' content; may repeat (default for --what items: the fitted items)",
    )
    parser.add_argument("--user", action="append", metavar="ID", help="for --what items; may repeat (default: all)")
    parser.add_argument("--exclude", metavar="PATH", help="for --what items: interactions to leave out")
    parser.add_argument("--item", action="append", metavar="ID", help="for --what similar: a fitted item; may repeat")
    using.add_model_and_table(parser)

    parser = commands.add("components", "show the top features of each of LCE's components", _components)
    parser.add_argument("model", help="a saved model: a path or URL")
    parser.add_argument("-n", "--n", type=int, default=10, help="features of each component (default: 10)")


def _components(arguments: argparse.Namespace) -> Result:
    model: Any = dmvf.load(arguments.model)
    using.require_lce(model, arguments.model)
    found, label = model.top_features(arguments.n), "{view}: {feature}" if len(model.view_widths_) > 1 else "{feature}"
    lines = (f"{index:>4}  " + ", ".join(label.format(**entry) for entry in top) for index, top in enumerate(found))
    return Result({"components": found}, "\n".join(lines))


def _recommend(arguments: argparse.Namespace) -> Result:
    owner, entry, allowed = _KINDS[arguments.what]
    given = {name for name in ("content", "user", "exclude", "item") if getattr(arguments, name)}
    if stray := given - allowed:
        fitting = next(kind for kind, (*_, names) in _KINDS.items() if min(stray) in names)
        raise InputError(f"--{min(stray)} does not apply to --what {arguments.what}. Add --what {fitting}.")
    if arguments.what != "items" and len(given) != 1:
        raise InputError(f"--what {arguments.what} needs {' or '.join(f'--{name}' for name in sorted(allowed))}.")
    model = using.load_model(arguments, [*arguments.content, *filter(None, [arguments.exclude])])
    using.require_lce(model, arguments.model)
    with ExitStack() as stack:
        content, seen = _open(arguments, model, stack)
        owners = None if content is None else using.row_ids_of(content)
        with options.cluster_of(arguments):
            if arguments.what == "users":
                found = model.recommend_users(using.loaded_if_small(content or (), arguments.n), arguments.n)
            elif arguments.what == "items":
                found = model.recommend_items(arguments.user, content, arguments.n, exclude=seen)
                owners = _typed(arguments.user, model.user_ids_) if arguments.user else model.user_ids_
            else:
                found = model.similar_items(arguments.item, content, arguments.n)
                owners = _typed(arguments.item, model.row_ids_) if arguments.item else owners
        return using.write_result(arguments, _batches(owner, entry, owners, *found))


def _open(arguments: argparse.Namespace, model: Any, stack: ExitStack) -> tuple[list[Any] | None, Any]:
    """Return the new items' views, and the interactions to leave out, in the order of the items."""
    excluded = [[arguments.exclude]] if arguments.exclude else []
    if arguments.content:
        content, *seen = stack.enter_context(open_inputs(arguments, arguments.content, *excluded, model=model))
        return content, seen[0][0] if seen else None
    if not excluded:
        return None, None
    import scipy.sparse

    # Files are aligned with the first one given, so this empty one stands for the fitted items.
    items = stack.enter_context(tempfile.TemporaryDirectory()) + "/fitted-items.zarr"
    dmvf.write_matrix(scipy.sparse.csr_array((len(model.embedding_), 1)), items, row_ids=model.row_ids_)
    return None, stack.enter_context(open_inputs(arguments, [items], *excluded))[1][0]


def _typed(texts: list[str], ids: Any) -> list[Any]:
    return texts if ids is not None and ids.dtype == object else [int(text) for text in texts]


def _batches(owner: str, entry: str, owners: Any, entries: Any, scores: Any) -> Iterator[dict[str, Any]]:
    import numpy as np

    step = max(using.BATCH_VALUES // max(scores.shape[1], 1), 1)
    for start in range(0, len(scores), step):
        values = np.asarray(scores[start : start + step])
        rows, places = np.nonzero(values > -np.inf)
        yield {
            owner: using.id_column(using.ids_at(owners, start, len(values)), rows),
            "rank": places + 1,
            entry: using.id_column(np.asarray(entries[start : start + step]).ravel(), rows * values.shape[1] + places),
            "score": values[rows, places],
        }
