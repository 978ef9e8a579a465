"""Open saved models."""

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import dmvf
from dmvf.errors import DamagedStoreError, InputError, MissingPathError, StorageError
from dmvf.storage import files
from dmvf.storage.bundles import read_bundle, require_unchanged
from dmvf.storage.keeping import keep
from dmvf.storage.publishing import is_being_replaced

if TYPE_CHECKING:
    from dmvf.deepmvc.estimator import DeepMVC
    from dmvf.lce.estimator import LCE

_ATTEMPTS, _PAUSE_SECONDS = 20, 0.25


def load(path: files.Location) -> "LCE | DeepMVC":
    """Open a model that `save` wrote. Nothing is unpickled.

    Per-sample results that were lazy stay lazy. They keep their values if `path` is later replaced or removed.
    """
    return load_as(path, partial(getattr, dmvf))


def load_as(path: files.Location, class_of: Callable[[str], Any]) -> Any:
    """`class_of` gives the class for a method's name."""
    url = files.locate(path)
    failures = 0
    for _ in range(_ATTEMPTS):
        try:
            return _load(url, class_of)
        except (DamagedStoreError, MissingPathError):  # A writer may be putting its model in place.
            if is_being_replaced(url):
                time.sleep(_PAUSE_SECONDS)
            elif (failures := failures + 1) == 3:
                raise
    raise StorageError(f"{url} is being replaced. Load it again in a while; if its writer was killed, run that again.")


def _load(url: str, class_of: Callable[[str], Any]) -> Any:
    record, arrays = read_bundle(url, "model")
    if record["method"] not in ("LCE", "DeepMVC"):
        raise InputError(f"{url} holds a {record['method']} model, which this version lacks. Upgrade dmvf.")
    if record["lazy"]:
        arrays |= keep(url, {name: arrays[name] for name in record["per_sample"]})
        require_unchanged(url, record)
    return class_of(record["method"])._from_bundle(record, arrays)
