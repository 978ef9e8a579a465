"""Score either method against held-out or known answers, and try several settings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

import dmvf
from dmvf.errors import InputError
from dmvf.storage.ids import row_ids_of
from dmvf.workflows.computing import DEFAULT_COMPUTING, Computing, require_safe
from dmvf.workflows.inputs import DeepMVCFiles, LCEFiles
from dmvf.workflows.methods import is_lce
from dmvf.workflows.saved import fitted_ids, load_for_computing
from dmvf.workflows.values import NO_KEYWORDS, Json, Keywords

_NO_SAMPLES = "Name the samples with --view, or give a saved model and the --labels of its samples."


@dataclass(frozen=True)
class HoldOut:
    """Which items to hold out from LCE's fit.

    Parameters
    ----------
    test_size, validation_size : float, optional
        As for `split_items`.
    split_seed : int
        For a random split.
    times : path, optional
        A number or a date for each item. The latest items are then held out.
    split : path, optional
        An .npz file with the row numbers of "train", "validation" and "test", in place of all the above.
    """

    test_size: float | None = None
    validation_size: float | None = None
    split_seed: int = 0
    times: str | None = None
    split: str | None = None

    def split_items(self, n_items: int, times: Any = None) -> dict[str, np.ndarray]:
        """Return the rows of each part. `times` are those of the file, in the items' order."""
        sizes = {"test_size": self.test_size, "validation_size": self.validation_size}
        given = {name: size for name, size in sizes.items() if size is not None}
        return dmvf.model_selection.split_items(n_items, times=times, random_state=self.split_seed, **given)

    def read_split(self) -> dict[str, np.ndarray] | None:
        if not self.split:
            return None
        if self.test_size is not None or self.validation_size is not None:
            raise InputError("--split names the items itself. Leave out --test-size and --validation-size.")
        try:
            return dict(np.load(self.split, allow_pickle=False).items())
        except (ValueError, AttributeError, EOFError, FileNotFoundError) as error:
            raise InputError(f"{self.split} is not an .npz file of row numbers ({error}).") from error


_AT_RANDOM = HoldOut()


def evaluate_lce(
    files: LCEFiles,
    hold_out: HoldOut = _AT_RANDOM,
    *,
    parameters: Keywords = NO_KEYWORDS,
    n: int = 50,
    no_ridge: bool = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> Json:
    """Score LCE and its baselines on the test items. Returns what `model_selection.evaluate_lce` does."""
    require_safe([], [*files.paths, hold_out.times, hold_out.split], computing)
    model = files.model(parameters, computing)
    with _open_split(files, hold_out, computing) as data:
        return dmvf.model_selection.evaluate_lce(model, **data, n=n, ridge=not no_ridge)


def sweep_lce(
    files: LCEFiles,
    hold_out: HoldOut = _AT_RANDOM,
    *,
    grid: Mapping[str, Sequence[Any]] = NO_KEYWORDS,
    parameters: Keywords = NO_KEYWORDS,
    n: int = 50,
    metric: str = "ndcg",
    checkpoint: str | None = None,
    computing: Computing = DEFAULT_COMPUTING,
) -> Json:
    """Score each combination in `grid` on the validation items. Returns what `model_selection.sweep_lce` does.

    The results name only the parameters that vary, if any do.
    """
    require_safe([checkpoint], [*files.paths, hold_out.times, hold_out.split], computing)
    varied = {name: values for name, values in grid.items() if len(values) != 1}
    fixed = {name: values[0] for name, values in grid.items() if len(values) == 1}
    model = files.model({**parameters, **fixed}, computing)
    with _open_split(files, hold_out, computing) as data:
        return dmvf.model_selection.sweep_lce(
            model, **data, grid=varied or grid or None, n=n, metric=metric, checkpoint=checkpoint
        )


def evaluate_deepmvc(
    files: DeepMVCFiles,
    labels: str | None = None,
    *,
    parameters: Keywords = NO_KEYWORDS,
    computing: Computing = DEFAULT_COMPUTING,
) -> Json:
    """Fit DeepMVC and score it against known labels. Returns what `model_selection.evaluate_deepmvc` does.

    By default the labels are those in the first view's file, and there is a cluster for each.
    """
    require_safe([], [*files.paths, labels], computing)
    if not files.views:
        raise InputError(_NO_SAMPLES)
    with files.open(computing, labels=labels) as data:
        n_samples, ids = len(data["views"][0]), row_ids_of(data["views"])
        with _open_labels(files, labels, n_samples, ids, computing) as known:
            model = files.model({"n_clusters": known.n_classes, **parameters}, computing)
            with computing.connect():
                return dmvf.model_selection.evaluate_deepmvc(model, labels=known.classes, **data)


def score_saved_deepmvc(
    model_path: str, files: DeepMVCFiles, labels: str | None = None, *, computing: Computing = DEFAULT_COMPUTING
) -> Json:
    """Score a saved model's clusters against known labels. Returns `n_samples`, `n_clusters` and `scores`.

    The samples are those in `files` or, if it names none, the fitted ones.
    """
    require_safe([], [model_path, *files.paths, labels], computing)
    if not files.views and not labels:
        raise InputError(_NO_SAMPLES)
    model = load_for_computing(model_path, computing)
    if is_lce(model):
        raise InputError(f"{model_path} is an LCE model. Try `dmvf evaluate lce`.")

    with ExitStack() as stack:
        if files.paths:
            data = stack.enter_context(files.open(computing, like=model, labels=labels))
            n_samples, ids = len(data["views"][0]), row_ids_of(data["views"])
            known = stack.enter_context(_open_labels(files, labels, n_samples, ids, computing))
            with computing.connect():
                clusters = model.predict(**data)
        else:
            clusters = model.labels_
            known = stack.enter_context(_open_labels(files, labels, len(clusters), fitted_ids(model), computing))
        scores = {"DeepMVC": dmvf.metrics.clustering_scores(known.classes, clusters)}
    return {"n_samples": len(clusters), "n_clusters": len(model.cluster_sizes_), "scores": scores}


def sweep_deepmvc(
    files: DeepMVCFiles,
    n_clusters: Iterable[int] = range(2, 13),
    *,
    parameters: Keywords = NO_KEYWORDS,
    computing: Computing = DEFAULT_COMPUTING,
) -> Json:
    """Suggest a number of clusters, without labels. Returns what `model_selection.sweep_deepmvc` does."""
    require_safe([], files.paths, computing)
    model = files.model(parameters, computing)
    with files.open(computing) as data, computing.connect():
        return dmvf.model_selection.sweep_deepmvc(model, n_clusters=n_clusters, **data)


@contextmanager
def _open_split(files: LCEFiles, hold_out: HoldOut, computing: Computing) -> Iterator[dict[str, Any]]:
    """Yield the matrices and the `split`, with the cluster running."""
    split = hold_out.read_split()
    with files.open(computing, hold_out.times) as data, computing.connect():
        times = data.pop("times", None)
        if split is None:
            split = hold_out.split_items(len(data["interactions"]), times)
        yield {**data, "split": split}


def _open_labels(
    files: DeepMVCFiles, labels: str | None, n_samples: int, ids: Any, computing: Computing
) -> AbstractContextManager[Any]:
    from dmvf.readers import open_labels  # The readers are slow to import, and some workflows need none.

    return open_labels(labels or files.views[0], n_samples, ids, **files.reading, **computing.resources)
