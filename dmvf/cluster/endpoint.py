"""What every kind of cluster hands to the client."""

from dataclasses import dataclass

from distributed import Security


@dataclass
class Endpoint:
    """A running scheduler, and the number of workers to wait for."""

    address: str
    workers: int
    security: Security | None = None
    # Whether the scheduler runs in the driver, which can then reach the workers as well as that can.
    is_in_driver: bool = False
    # Set when workers cannot be started, so that the wait for them ends before its time-out.
    failure: str | None = None
