"""Each method's input files, opened as the arguments of its estimator."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import dmvf
from dmvf.errors import InputError
from dmvf.workflows.computing import Computing
from dmvf.workflows.methods import model_class
from dmvf.workflows.values import Keywords


@dataclass(frozen=True)
class LCEFiles:
    """The paths of what `LCE.fit` takes, and the options of `dmvf.convert` with which to read them."""

    content: Sequence[str]
    interactions: str | None = None
    graph: str | None = None
    reading: Keywords = field(default_factory=dict)

    @property
    def paths(self) -> list[str]:
        return [*self.content, *filter(None, [self.interactions, self.graph])]

    def model(self, parameters: Keywords, computing: Computing) -> Any:
        return model_class("LCE")(**parameters, **computing.resources, verbose=computing.verbose)

    @contextmanager
    def open(self, computing: Computing, times: str | None = None) -> Iterator[dict[str, Any]]:
        """Yield the matrices by name, aligned by ID. What had to be converted lasts until the block ends."""
        # Times are read like one more view, so that they come in the items' order.
        dated = [{"path": times, "dates": True}] if times else []
        groups = [[*self.content, *dated], *([[self.interactions]] if self.interactions else [])]
        singles = {name: path for name in ("interactions", "graph") if (path := getattr(self, name))}
        settings = {"graph": singles.get("graph"), **self.reading, **computing.resources}

        with dmvf.open_files(*groups, **settings) as (content, *others):
            matrices: dict[str, Any] = {"times": content.pop()} if times else {}
            matrices["content"] = content if len(content) > 1 else content[0]
            for (name, path), found in zip(singles.items(), others, strict=True):
                if len(found) != 1:
                    raise InputError(
                        f"{path} holds {len(found)} matrices, but --{name} takes one. Store that one alone."
                    )
                matrices[name] = found[0]
            yield matrices


@dataclass(frozen=True)
class DeepMVCFiles:
    """The paths of what `DeepMVC.fit` takes, and the options of `dmvf.convert` with which to read them."""

    views: Sequence[str] = ()
    mask: str | None = None
    reading: Keywords = field(default_factory=dict)

    @property
    def paths(self) -> list[str]:
        return [*self.views, *filter(None, [self.mask])]

    def model(self, parameters: Keywords, computing: Computing) -> Any:
        return model_class("DeepMVC")(**parameters, **computing.resources, verbose=computing.verbose)

    @contextmanager
    def open(self, computing: Computing, like: Any = None, labels: str | None = None) -> Iterator[dict[str, Any]]:
        """Yield `views` and `mask`, aligned by ID.

        `like` is the fitted model that they are new data for. The file of `labels` helps to find their IDs.
        """
        if not self.views:
            raise InputError("There are no views for the mask. Name them with --view.")
        settings = {"like": like, "label_file": labels, **self.reading, **computing.resources}
        with dmvf.open_files(self.paths, **settings) as (views,):
            yield {"views": views[:-1], "mask": views[-1]} if self.mask else {"views": views}
