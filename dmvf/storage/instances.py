"""Recognise other libraries' objects."""

import sys
from typing import Any


def is_instance(value: Any, module: str, class_name: str) -> bool:
    """Test the type without importing a library that the user has not."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], class_name))
