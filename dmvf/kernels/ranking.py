"""Keep each row's highest scores. `best` falls from left to right, and ties go to the lower number."""

import numpy as np

from dmvf.kernels.jit import inlined, kernel

# Once the best are nearly settled, a run of this many scores is dismissed with a few vector instructions.
_RUN = 128


@inlined
def offer(best: np.ndarray, chosen: np.ndarray, score: float, number: int) -> None:
    """Put a candidate in its place in one row's list, if it has one."""
    place = len(best)
    while place > 0 and (best[place - 1] < score or (best[place - 1] == score and chosen[place - 1] > number)):
        place -= 1
        if place + 1 < len(best):
            best[place + 1], chosen[place + 1] = best[place], chosen[place]
    if place < len(best):
        best[place], chosen[place] = score, number


@kernel
def keep_best(scores: np.ndarray, first: int, best: np.ndarray, chosen: np.ndarray) -> None:
    """Offer each row's scores, whose numbers count from `first` and are above all offered so far."""
    for row in range(len(scores)):
        bar = best[row, -1]
        for start in range(0, scores.shape[1], _RUN):
            run, n_above = scores[row, start : start + _RUN], np.int32(0)
            for j in range(len(run)):
                n_above = np.int32(n_above + np.int32(run[j] > bar))
            if n_above:
                for j in range(len(run)):
                    if run[j] > bar:
                        offer(best[row], chosen[row], run[j], first + start + j)
                        bar = best[row, -1]


@kernel
def merge_best(rows: np.ndarray, scores: np.ndarray, numbers: np.ndarray, best: np.ndarray, chosen: np.ndarray) -> None:
    """Offer further lists, each to the row that `rows` names. A number that a row holds already is passed over."""
    for index, row in enumerate(rows):
        for j in range(scores.shape[1]):
            if scores[index, j] < best[row, -1]:
                break
            is_new = True
            for number in chosen[row]:
                is_new &= number != numbers[index, j]
            if is_new:
                offer(best[row], chosen[row], scores[index, j], numbers[index, j])


@kernel
def add_sparse_scores(
    out: np.ndarray, queries: tuple[np.ndarray, ...], postings: tuple[np.ndarray, ...], cursors: np.ndarray, first: int
) -> None:
    """out += queries · postings[:, first : first + width], each given as (data, indices, indptr).

    `cursors` holds, for each entry of `queries`, how far its row of `postings` has been read.
    """
    data, indices, indptr = queries
    values, columns, offsets = postings
    stop = first + out.shape[1]
    for row in range(len(out)):
        for entry in range(indptr[row], indptr[row + 1]):
            weight, cursor, end = data[entry], np.uint64(cursors[entry]), np.uint64(offsets[indices[entry] + 1])
            while cursor < end and columns[cursor] < stop:
                out[row, np.uint64(columns[cursor] - first)] += weight * values[cursor]
                cursor += np.uint64(1)
            cursors[entry] = cursor


@kernel
def mark_largest(data: np.ndarray, indptr: np.ndarray, n: int) -> np.ndarray:
    """Return a mask of each sparse row's `n` largest entries."""
    kept = np.ones(len(data), np.bool_)
    for row in range(len(indptr) - 1):
        start, stop = indptr[row], indptr[row + 1]
        if stop - start > n:
            for entry in np.argsort(-data[start:stop], kind="mergesort")[n:]:
                kept[start + entry] = False
    return kept
