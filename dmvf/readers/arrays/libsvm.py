"""The text format of libsvm and SVMlight: on each line a label, and then index:value for each feature."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from dmvf.errors import InputError
from dmvf.kernels.blocks import slices
from dmvf.readers.arrays.lines import batches_of_lines, parse_lines
from dmvf.readers.arrays.numpy_files import RawArray
from dmvf.readers.label_forms import whole_if_possible
from dmvf.readers.reading import Reading
from dmvf.readers.streams import open_text
from dmvf.readers.views import View, require_plausible
from dmvf.readers.workspace import Workspace
from dmvf.storage.matrices import SparseMatrix
from dmvf.storage.spelling import PLAIN_NUMBER

_LABEL = re.compile(rf"{PLAIN_NUMBER}(,{PLAIN_NUMBER})*")
_PAIR = re.compile(rf"(qid|\d+):{PLAIN_NUMBER}")
_FAULT = (
    "is not one label and index:value pairs with rising indices. Correct it or, if the samples have several labels "
    "or none, pass labels=False (--label-name none)."
)
_IDS_PER_WRITE = 1 << 20


def starts_like_libsvm(start: str) -> bool:
    """Go by the first line that has features. A sample without any is only a label."""
    for line in start.splitlines():
        label, *pairs = line.partition("#")[0].split(maxsplit=3)[:3] or ["0"]
        if pairs or not _LABEL.fullmatch(label):
            return bool(_LABEL.fullmatch(label)) and all(map(_PAIR.fullmatch, pairs))
    return False


def read_libsvm(work: Workspace, url: str, reading: Reading) -> tuple[list[View], np.ndarray | None]:
    """The columns' IDs are the file's indices, so a model finds its features in a file that lacks some."""
    paths = [work.new_file() for _ in range(3)]
    labels, n_rows, n_values, first, stop = [], 0, 0, 1, 0
    with ExitStack() as stack:
        data, indices, offsets = (stack.enter_context(open(path, "wb")) for path in paths)
        offsets.write(np.int64(0).tobytes())
        for block, targets in _blocks(url, reading):
            if block.nnz:
                first, stop = min(first, int(block.indices.min())), max(stop, int(block.indices.max()) + 1)
            data.write(block.data.tobytes())
            indices.write(block.indices.astype(np.int32).tobytes())
            offsets.write((n_values + block.indptr[1:].astype(np.int64)).tobytes())
            n_rows, n_values = n_rows + block.shape[0], n_values + block.nnz
            if reading.labels is not False:
                labels.append(targets)
    if not n_values:
        raise InputError(f"{url} holds no index:value pairs. Write it again, or give it the ending of its format.")
    require_plausible(f"The transpose of {url}", (stop, n_rows), n_values)
    parts: list[Any] = [
        RawArray(paths[0], 0, (n_values,), np.dtype(np.float64), False),
        (_CountedFromOne if first else RawArray)(paths[1], 0, (n_values,), np.dtype(np.int32), False),
        RawArray(paths[2], 0, (n_rows + 1,), np.dtype(np.int64), False),
    ]
    features = work.store_ids(first + np.arange(part.start, part.stop) for part in slices(stop - first, _IDS_PER_WRITE))
    view = View(url, SparseMatrix(url, (n_rows, stop - first), *parts), None, features, omits_columns=True)
    if reading.samples == "columns":
        return [view.transposed(work)], None
    return [view], whole_if_possible(np.concatenate(labels)) if labels else None


class _CountedFromOne(RawArray):
    def __getitem__(self, rows: slice) -> np.ndarray:
        return super().__getitem__(rows) - 1


def _blocks(url: str, reading: Reading) -> Iterator[tuple[Any, Any]]:
    parse, line = partial(_parse, any_labels=reading.labels is False), 1
    with open_text(url, reading.encoding) as file:
        for lines in batches_of_lines(file):
            yield parse_lines(parse, lines, url, line, _FAULT)
            line += len(lines)


def _parse(lines: list[str], any_labels: bool) -> tuple[Any, Any]:
    from sklearn.datasets import load_svmlight_file

    return load_svmlight_file(io.BytesIO("\n".join(lines).encode()), zero_based=True, multilabel=any_labels)
