"""A YAML file as plain values, with the line of each."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from dmvf.errors import InputError, MissingPathError

# The keys and list indices that lead to a value.
Place = tuple[str | int, ...]

_NULL = "tag:yaml.org,2002:null"
# No job is nested deeper, but an alias that holds itself is.
_MAX_DEPTH = 6


class Document:
    """Values stay text until the schema parses them, so that YAML turns no column `007` or `no` into something else.

    A key with nothing after it holds an empty section, and `null` is None. Hyphens in keys become underscores.
    """

    def __init__(self, path: str) -> None:
        try:
            root = yaml.compose(Path(path).read_bytes(), yaml.SafeLoader)
        except FileNotFoundError:
            raise MissingPathError(f"{path} does not exist. Check the path.") from None
        except yaml.YAMLError as error:
            raise InputError(f"{path} is not valid YAML: {error}") from None
        if root is None:
            raise InputError(f"{path} is empty. A job needs a method, an output and its inputs.")
        self._path = path
        self._lines: dict[Place, int] = {(): root.start_mark.line + 1}
        self.content = self._read(root, ())

    def error(self, *problems: tuple[Place, str]) -> InputError:
        """Return an error that gives each problem's line, in the file's order."""
        lines = sorted((self._line(place), problem) for place, problem in problems)
        return InputError("\n".join(f"{self._path}, line {line}: {problem}" for line, problem in lines))

    @contextmanager
    def blaming(self, *place: str | int) -> Iterator[None]:
        """Give the block's errors the line of `place`, or of the key in it that a message starts with."""
        try:
            yield
        except (InputError, MissingPathError) as error:
            raise self.error(((*place, str(error).partition(" ")[0]), str(error))) from None

    def _line(self, place: Place) -> int:
        """Parts that the file lacks are passed over, such as the index of one value that stands for a list."""
        found: Place = ()
        for part in place:
            if (*found, part) in self._lines:
                found = (*found, part)
        return self._lines[found]

    def _read(self, node: yaml.Node, place: Place) -> Any:
        if len(place) > _MAX_DEPTH:
            raise self.error((place, f"{name_of(place)} is nested too deeply."))
        if isinstance(node, yaml.MappingNode):
            return self._read_mapping(node, place)
        if isinstance(node, yaml.SequenceNode):
            self._lines |= {(*place, index): item.start_mark.line + 1 for index, item in enumerate(node.value)}
            return [self._read(item, (*place, index)) for index, item in enumerate(node.value)]
        if node.tag == _NULL:
            return None if node.value else {}
        return node.value

    def _read_mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.error((place, f"{name_of(place)} has a key that is not one word."))
            name = key.value.replace("-", "_")
            self._lines[*place, name] = key.start_mark.line + 1
            if name in entries:
                raise self.error(((*place, name), f"{name_of(place)} has {name} twice. Keep one."))
            entries[name] = self._read(value, (*place, name))
        return entries


def name_of(place: Place) -> str:
    """Return what a message calls the value at a place: its nearest key."""
    return next((part for part in reversed(place) if isinstance(part, str)), "the job")
