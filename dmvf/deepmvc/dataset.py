"""The data of one fit or sweep, and what is learnt of it before any clustering: weighting and a sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dmvf.deepmvc.centres import ClusterSums, Scales
from dmvf.deepmvc.inputs import Samples
from dmvf.engine.engine import Engine, Rows
from dmvf.engine.passes import Pass, spec
from dmvf.engine.views import Views
from dmvf.errors import InputError
from dmvf.kernels.blocks import Block, Csr, take, to_dense
from dmvf.kernels.values.weighting import add_moments, count_beyond, to_sparse
from dmvf.preprocess.sampling import draw_rows, sample_size
from dmvf.preprocess.survey import present_rows, survey
from dmvf.preprocess.tfidf import idf_of
from dmvf.preprocess.weighting import Weighting

# A value is far if it is this many times further from its column's median than the 10% to 90% range is wide.
_REACH = 5
# Variances leave out rows with this share of far values, and values that are this many times too far. Other far
# values are a column's long tail: without them, it would be scaled up until the tail drowned the other columns.
_FAR_SHARE, _ABSURD = 0.25, 200
_QUANTILE_ROWS = 1024
# Columns whose standard deviations differ by less than this factor are as good as standardised.
_UNEVEN = 1.5
_THREADED_ROWS = 500


@dataclass(frozen=True)
class Sample:
    """Random rows that have at least one view. Their form depends on their values, not on how they were stored."""

    blocks: list[Block]
    present: np.ndarray  # (rows, views)

    def filled(self, view: int, scales: np.ndarray | None) -> Block:
        """Return a view with its columns scaled. Missing rows lie at its mean, or at 0 if it is sparse."""
        block, present = self.blocks[view], self.present[:, view]
        if not isinstance(block, Csr) and present.any() and not present.all():
            block = np.where(present[:, None], block, block[present].mean(axis=0))
        return block if scales is None else Weighting(scales.astype(block.dtype)).apply(block)

    def sums(self, labels: np.ndarray, n_clusters: int, weights: np.ndarray, views: Sequence[int]) -> ClusterSums:
        sums = ClusterSums.zeros(n_clusters, [self.blocks[view].shape[1] for view in views])
        for index, view in enumerate(views):
            sums.add(index, self.blocks[view], labels, weights * self.present[:, view])
        return sums


class Dataset:
    """Making one reads the data once. The sample and the scales each take one more pass, when first used."""

    def __init__(
        self,
        engine: Engine,
        raw: Samples,
        *,
        weighted: bool,
        n_clusters: int,
        n_start_clusters: int,
        seed: int,
        with_digest: bool,
    ) -> None:
        self.engine, self.weighted, self.seed = engine, weighted, seed
        self._n_clusters, self._n_start_clusters = n_clusters, n_start_clusters
        found = survey(
            engine,
            raw,
            non_negative=False,
            with_digest=with_digest,
            n_counted=len(raw.widths),
            read=raw.read_unweighted,
        )
        self.summaries, self._n_usable = found.views, found.n_usable
        if self._n_usable < n_clusters:
            raise InputError(
                f"n_clusters is {n_clusters}, but only {self._n_usable} samples have a view; the others are all NaN "
                "or masked out. The mask must be True where a sample has a view."
            )
        idf = [
            idf_of(view.counts, view.n_rows, raw.dtype, smooth=True)
            if weighted and view.is_sparse and not view.n_negative
            else None
            for view in self.summaries
        ]
        self.samples = Samples(raw.matrices, raw.dtype, raw.mask, idf)
        is_complete = all(view.n_rows == raw.n_rows for view in self.summaries)
        self._is_plain = is_complete and all(weights is None for weights in idf)
        views = Views(raw.matrices, raw.dtype) if self._is_plain else self.samples
        # Without weighting, the plan has no room to keep the copies in which missing rows are cleared.
        self.views = engine.keep(views) if weighted or is_complete else views
        varies = np.array([view.varies for view in self.summaries])
        # A constant view tells no clusters apart, though they fit it exactly.
        self.informative = varies if varies.any() else ~varies

    def find_present(self) -> Rows:
        """Return 1 where a sample has a view and 0 elsewhere, in shape (samples, views)."""
        n_views = len(self.summaries)
        marking = Pass(_mark_present, writes=(spec(n_views, dtype=self.samples.dtype),))
        rows = None if self._is_plain else self.samples.read_unweighted, range(self.samples.n_rows)
        return self.engine.run(marking, rows, [n_views])

    @cached_property
    def sample(self) -> Sample:
        n_rows = self.samples.n_rows
        row_bytes = sum(
            8 * int(view.counts.sum()) // self._n_usable + 8 if view.is_sparse else 4 * len(view.counts)
            for view in self.summaries
        )
        size = sample_size(row_bytes, self._n_usable, max(self._n_clusters, self._n_start_clusters))
        random, wanted = np.random.default_rng([self.seed, 0]), -(-size * n_rows // self._n_usable)
        source = _SampleSource(self.samples, [view.is_sparse for view in self.summaries])
        while True:
            is_one_block = wanted == n_rows <= self.engine.plan.block_rows  # It then needs no copy.
            drawn = (
                self.engine.collect(source.read)[0] if is_one_block else draw_rows(self.engine, source, wanted, random)
            )
            *blocks, present = drawn
            usable = np.flatnonzero(to_dense(present).any(axis=1))
            if len(usable) >= self._n_clusters:
                break
            wanted = min(2 * wanted, n_rows)
        for view, summary in enumerate(self.summaries):
            block = blocks[view] if len(usable) == wanted else take(blocks[view], usable)
            blocks[view] = block if summary.is_sparse else to_dense(block)
        return Sample(blocks, to_dense(present)[usable])

    @property
    def sample_threads(self) -> int:
        """The threads for work on the sample, which may well be worth more than a pass is."""
        wanted = max(self.engine.plan.n_threads, 2) if len(self.sample.present) >= _THREADED_ROWS else 1
        return min(wanted, self.engine.resources.driver_threads)

    @cached_property
    def scalings(self) -> list[Scales]:
        """Ways to give each view a total variance of 1. Counts need none.

        The first standardises the columns. The second, if it differs much, keeps their proportions.
        """
        measured = [self.weighted and idf is None for idf in self.samples.idf]
        if not any(measured):
            return [[None] * len(measured)]
        bounds = {view: self._bounds(view) for view in np.flatnonzero(measured).tolist()}
        measuring = measuring_spread([self.samples.widths[view] for view in bounds])
        moments = self.engine.run(measuring, [self.samples.read_unweighted], [bounds])
        standard: list[np.ndarray | None] = [None] * len(measured)
        uniform = standard.copy()
        for view, (counts, sums, squares) in zip(bounds, moments, strict=True):
            counts = np.maximum(counts, 1)
            variances = np.maximum(squares / counts - (sums / counts) ** 2, 0)
            # Smaller deviations have no inverse in the data's dtype.
            used = np.sqrt(variances) > np.finfo(self.samples.dtype).tiny ** 0.5
            uniform[view] = used / np.sqrt(variances[used].sum() or 1)
            # Standardising would make the rarest columns of a sparse view the loudest.
            is_sparse = self.summaries[view].is_sparse
            standard[view] = uniform[view] if is_sparse else used / np.sqrt(np.where(used, variances * used.sum(), 1))
            if used.any() and variances.max() < _UNEVEN**2 * variances[used].min():
                uniform[view] = standard[view]
        return [standard] if all(a is b for a, b in zip(standard, uniform, strict=True)) else [standard, uniform]

    def _bounds(self, view: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's median, and how far from it a value is still no outlier."""
        rows, width = np.flatnonzero(self.sample.present[:, view]), self.samples.widths[view]
        if self.summaries[view].is_sparse or not len(rows):
            return np.zeros(width), np.full(width, np.inf)
        columns = to_dense(self.sample.blocks[view])[rows[:: -(-len(rows) // _QUANTILE_ROWS)]].T.copy()
        columns.sort()
        tenth = columns.shape[1] // 10
        low, middle, high = columns[:, [tenth, columns.shape[1] // 2, -1 - tenth]].T.astype(float, order="C")
        return middle, np.where(high > low, _REACH * (high - low), np.inf)


def _mark_present(data: tuple[list[Block], np.ndarray] | None, rows: range, n_views: int) -> np.ndarray:
    return np.ones((len(rows), n_views), bool) if data is None else data[1]


class _SampleSource(Views):
    """The views, compressed if few values are non-zero, and after them which views each row has."""

    def __init__(self, samples: Samples, is_sparse: Sequence[bool]) -> None:
        super().__init__(samples.matrices, samples.dtype)
        self._samples, self._is_sparse = samples, is_sparse

    def read(self, rows: slice) -> list[Block]:
        blocks, present = self._samples.read_unweighted(rows)
        pairs = zip(self._samples.weigh(blocks), self._is_sparse, strict=True)
        return [*(to_sparse(block) if sparse else block for block, sparse in pairs), present]


def measuring_spread(widths: Sequence[int]) -> Pass:
    """Sums each column's count, values and squares."""
    return Pass(_add_moments, shares=spec(2, sum(widths)), sums=tuple(spec(3, width) for width in widths))


def _add_moments(
    data: tuple[list[Block], np.ndarray],
    bounds: dict[int, tuple[np.ndarray, np.ndarray]],
    moments: tuple[np.ndarray, ...],
) -> None:
    blocks, present = data
    for (view, (middles, reaches)), own in zip(bounds.items(), moments, strict=True):
        usual = count_beyond(blocks[view], middles, reaches) <= _FAR_SHARE * len(middles)
        add_moments(own, present_rows(blocks[view], present[:, view] & usual), middles, _ABSURD * reaches)
