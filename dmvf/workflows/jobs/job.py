"""A job that has been checked, in plain values."""

from dataclasses import dataclass

from dmvf.workflows.values import Json


@dataclass(frozen=True)
class Job:
    """A section holds only what the file says, since a run's record compares that. One that is None is not run."""

    path: str  # of the job file
    method: str
    folder: str
    inputs: dict[str, list[Json]]  # by role, each file's "path" and reading options
    matching: Json
    resources: Json
    hold_out: Json | None
    fit: Json
    evaluate: Json | None
    export: Json | None
    report: Json | None

    @property
    def paths(self) -> list[str]:
        """All that the job reads, its own file included."""
        return [*(source["path"] for sources in self.inputs.values() for source in sources), self.path]
