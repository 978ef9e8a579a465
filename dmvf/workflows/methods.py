"""The methods' models, without scikit-learn's layer. Each is imported only by a workflow that uses it."""

from typing import Any


def model_class(method: str) -> Any:
    if method.lower() == "lce":
        from dmvf.lce.model import LCEModel

        return LCEModel
    from dmvf.deepmvc.model import DeepMVCModel

    return DeepMVCModel


def is_lce(model: Any) -> bool:
    return model._METHOD == "LCE"
