"""A YAML file whose every value knows its line, and whose keys are a command's options."""

import argparse
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from dmvf.errors import InputError, MissingPathError, suggest

_TRUTH = {"true": True, "yes": True, "false": False, "no": False}
_NULL = "tag:yaml.org,2002:null"


@dataclass(frozen=True)
class Node:
    """Values stay text until an option parses them, so that YAML turns no column `007` or `no` into something else."""

    path: str
    key: str
    node: yaml.Node

    @classmethod
    def load(cls, path: str) -> "Node":
        try:
            node = yaml.compose(Path(path).read_bytes(), yaml.SafeLoader)
        except FileNotFoundError:
            raise MissingPathError(f"{path} does not exist. Check the path.") from None
        except yaml.YAMLError as error:
            raise InputError(f"{path} is not valid YAML: {error}") from None
        if node is None:
            raise InputError(f"{path} is empty. A job needs a method, an output and its inputs.")
        return cls(path, "the job", node)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @property
    def is_off(self) -> bool:
        return isinstance(self.node, yaml.ScalarNode) and _TRUTH.get(self.node.value.lower()) is False

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.node.start_mark.line + 1}: {problem}")

    def entries(self, known: Collection[str], required: Collection[str] = ()) -> dict[str, "Node"]:
        """Return a section's entries. An empty section, or `true`, has none."""
        is_bare = self.node.tag == _NULL or (isinstance(self.node.value, str) and _TRUTH.get(self.node.value.lower()))
        if not self.is_mapping and not is_bare:
            raise self.error(f"{self.key} needs lines of `key: value`.")
        found: dict[str, Node] = {}
        for key, value in self.node.value if self.is_mapping else ():
            label = Node(self.path, "a key", key)
            name = label.text().replace("-", "_")
            if name not in known:
                raise label.error(f"{self.key} has no key {label.text()!r}. {suggest(name, known)}")
            if name in found:
                raise label.error(f"{self.key} has {name} twice. Keep one.")
            found[name] = Node(self.path, name, value)
        if absent := [name for name in required if name not in found]:
            raise self.error(f"{self.key} lacks {absent[0]}. Add it.")
        return found

    def items(self) -> list["Node"]:
        """One value stands for a list of one."""
        if isinstance(self.node, yaml.SequenceNode):
            return [Node(self.path, self.key, node) for node in self.node.value]
        return [self]

    def text(self) -> str:
        if not isinstance(self.node, yaml.ScalarNode) or (self.node.value == "" and not self.node.style):
            raise self.error(f"{self.key} needs one value.")
        return self.node.value

    def choice(self, choices: Collection[str]) -> str:
        if self.text() not in choices:
            raise self.error(f"{self.key} cannot be {self.text()!r}. {suggest(self.text(), choices)}")
        return self.text()

    def location(self, start: str | None = None) -> str:
        """By default a relative path starts at the job file, so that a job runs from anywhere."""
        if "://" in self.text():
            return self.text()
        return os.path.abspath(os.path.join(start or os.path.dirname(self.path), os.path.expanduser(self.text())))

    def existing(self, start: str | None = None) -> str:
        if "://" not in (path := self.location(start)) and not os.path.exists(path):
            raise self.error(f"{path} does not exist. A relative path starts at the job file, or at --data.")
        return path

    def parse(self, option: argparse.Action) -> Any:
        """Return the value that the command line would give this option."""
        if option.nargs == 0:
            return self._truth()
        if option.nargs in ("*", "+") or isinstance(option, argparse._AppendAction):
            return [item._parse_one(option) for item in self.items()]
        return self._parse_one(option)

    def _truth(self) -> bool:
        if self.text().lower() not in _TRUTH:
            raise self.error(f"{self.key} is {self.text()!r}. It must be true or false.")
        return _TRUTH[self.text().lower()]

    def _parse_one(self, option: argparse.Action) -> Any:
        text = "none" if self.node.tag == _NULL and self.node.value else self.text()
        try:
            value = option.type(text) if callable(option.type) else text
        except (ValueError, argparse.ArgumentTypeError):
            kind = "a whole number" if option.type is int else "a number"
            raise self.error(f"{self.key} is {text!r}, which is not {kind}.") from None
        if option.choices is not None and value not in option.choices:
            self.choice([str(choice) for choice in option.choices])
        return value


def parse_all(entries: Mapping[str, Node], options: Mapping[str, argparse.Action]) -> dict[str, Any]:
    return {name: node.parse(options[name]) for name, node in entries.items()}
