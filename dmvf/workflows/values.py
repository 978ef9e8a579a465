"""The kinds of value that workflows take and return."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

Json = dict[str, Any]
# Keyword arguments to pass on: an estimator's parameters, or the reading options of `dmvf.convert`.
Keywords = Mapping[str, Any]
NO_KEYWORDS: Keywords = MappingProxyType({})
