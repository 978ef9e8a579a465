"""Open saved models."""

from typing import TYPE_CHECKING

import dmvf
from dmvf.errors import InputError
from dmvf.storage import files
from dmvf.storage.bundles import read_bundle

if TYPE_CHECKING:
    from dmvf.deepmvc.estimator import DeepMVC
    from dmvf.lce.estimator import LCE


def load(path: files.Location) -> "LCE | DeepMVC":
    """Open a model that `save` wrote. Nothing is unpickled.

    Per-sample results that were lazy stay lazy, and are read from `path` when used.
    """
    url = files.locate(path)
    record, arrays = read_bundle(url, "model")
    if record["method"] not in ("LCE", "DeepMVC"):
        raise InputError(f"{url} holds a {record['method']} model, which this version lacks. Upgrade dmvf.")
    return getattr(dmvf, record["method"])._from_bundle(record, arrays)
