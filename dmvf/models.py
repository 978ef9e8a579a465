"""Open saved models."""

from dmvf.deepmvc.estimator import DeepMVC
from dmvf.errors import InputError
from dmvf.lce.estimator import LCE
from dmvf.storage import files
from dmvf.storage.bundles import read_bundle

_METHODS: dict[str, type[LCE] | type[DeepMVC]] = {"LCE": LCE, "DeepMVC": DeepMVC}


def load(path: files.Location) -> LCE | DeepMVC:
    """Open a model that `save` wrote. Nothing is unpickled.

    Per-sample results that were lazy stay lazy, and are read from `path` when used.
    """
    url = files.locate(path)
    record, arrays = read_bundle(url, "model")
    if record["method"] not in _METHODS:
        raise InputError(f"{url} holds a {record['method']} model, which this version lacks. Upgrade dmvf.")
    return _METHODS[record["method"]]._from_bundle(record, arrays)
