"""What every kind of cluster hands to the client."""

from dataclasses import dataclass

from distributed import Security


@dataclass
class Endpoint:
    """A running scheduler, and the number of workers to wait for."""

    address: str
    workers: int
    security: Security | None = None
    # Set when workers cannot be started, so that the wait for them ends before its time-out.
    failure: str | None = None
