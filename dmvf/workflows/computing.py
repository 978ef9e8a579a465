"""Where a workflow computes, and where it may write."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

import dmvf
from dmvf.errors import InputError
from dmvf.storage import files
from dmvf.storage.overlap import require_apart, require_outside


@dataclass(frozen=True)
class Computing:
    """The settings that change how a result is computed, but not the result.

    Parameters
    ----------
    max_memory, n_jobs, work_dir, verbose
        As for `LCE`. The default `work_dir` is the output's folder.
    cluster, scheduler : optional
        A cluster's YAML file or a scheduler's address, as for `connect`.
    """

    max_memory: str | int | None = None
    n_jobs: int | None = None
    work_dir: str | None = None
    cluster: str | None = None
    scheduler: str | None = None
    verbose: int = 0

    @property
    def resources(self) -> dict[str, Any]:
        """The keyword arguments that the estimators and the readers share."""
        return {"max_memory": self.max_memory, "n_jobs": self.n_jobs, "work_dir": self.work_dir}

    def connect(self) -> AbstractContextManager[Any]:
        """Start or join the cluster, if there is one."""
        if "" in (self.cluster, self.scheduler):
            raise InputError("--cluster or --scheduler is empty. Give it a value, or leave it out.")
        if self.cluster or self.scheduler:
            return dmvf.connect(self.cluster, scheduler=self.scheduler)
        return nullcontext()

    def beside(self, output: str | None) -> Self:
        """Put scratch data in the output's folder, unless the user chose another.

        The system's temporary folder is often small, in memory, or private to a node.
        """
        if self.work_dir or not output:
            return self
        url = files.locate(output)
        # Without a cluster to share it with, scratch data is quicker here than beside a remote output.
        if files.is_local(url) or self.cluster or self.scheduler:
            return replace(self, work_dir=os.path.dirname(url))
        return self


DEFAULT_COMPUTING = Computing()


def require_safe(outputs: Iterable[str | None], inputs: Iterable[str | None], computing: Computing) -> None:
    """Refuse outputs that overlap an input or each other, and scratch data inside any of them."""
    written = [path for path in outputs if path]
    read = [path for path in (*inputs, computing.cluster) if path]
    for place, output in enumerate(written):
        require_apart(output, [*written[:place], *read])
    if computing.work_dir:
        require_outside(computing.work_dir, [*written, *read])
