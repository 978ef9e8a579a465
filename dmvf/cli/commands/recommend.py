"""`dmvf recommend` and `dmvf components`."""

import argparse
from contextlib import ExitStack
from typing import Any

import dmvf
from dmvf.cli import options, using
from dmvf.cli.inputs import open_inputs
from dmvf.cli.parser import Commands, Result
from dmvf.errors import InputError

# The options that each kind of list takes.
_KINDS = {"users": {"content"}, "items": {"content", "user", "exclude"}, "similar": {"content", "item"}}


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
    allowed = _KINDS[arguments.what]
    given = {name for name in ("content", "user", "exclude", "item") if getattr(arguments, name)}
    if stray := given - allowed:
        fitting = next(kind for kind, names in _KINDS.items() if min(stray) in names)
        raise InputError(f"--{min(stray)} does not apply to --what {arguments.what}. Add --what {fitting}.")
    if arguments.what != "items" and len(given) != 1:
        raise InputError(f"--what {arguments.what} needs {' or '.join(f'--{name}' for name in sorted(allowed))}.")
    model = using.load_model(arguments)
    using.require_lce(model, arguments.model)
    with ExitStack() as stack:
        content, seen = _open(arguments, model, stack)
        with options.cluster_of(arguments):
            if arguments.what == "users":
                lists = model.recommend_users(content, arguments.n, as_table=True)
            elif arguments.what == "items":
                lists = model.recommend_items(arguments.user, content, arguments.n, exclude=seen, as_table=True)
            else:
                lists = model.similar_items(arguments.item, content, arguments.n, as_table=True)
        return using.write_result(arguments, lists)


def _open(arguments: argparse.Namespace, model: Any, stack: ExitStack) -> tuple[list[Any] | None, Any]:
    """Return the new items' views, and the interactions to leave out, in the order of the items."""
    excluded = [[arguments.exclude]] if arguments.exclude else []
    if not arguments.content and arguments.reading_unmatched == "keep":  # The fitted items are all there are.
        arguments.reading_unmatched = "drop"
    if arguments.content:
        content, *seen = stack.enter_context(open_inputs(arguments, arguments.content, *excluded, model=model))
        return content, seen[0][0] if seen else None
    if not excluded:
        return None, None
    return None, stack.enter_context(open_inputs(arguments, [_fitted_items(arguments, model, stack)], *excluded))[1][0]


def _fitted_items(arguments: argparse.Namespace, model: Any, stack: ExitStack) -> str:
    """Files are aligned with the first one given, so write an empty one that stands for the fitted items."""
    import scipy.sparse

    from dmvf.kernels.blocks import slices
    from dmvf.storage.scratch import Scratch

    scratch = Scratch(using.computing_settings(arguments)["work_dir"])
    stack.callback(scratch.remove)
    path = f"{scratch.new_folder()}/fitted-items.zarr"
    blocks = (scipy.sparse.csr_array((rows.stop - rows.start, 1)) for rows in slices(len(model.embedding_), 1 << 20))
    dmvf.write_matrix(blocks, path, row_ids=using.fitted_ids(model))
    return path
