"""The errors that users can mend. Each message names the cause and what to do about it."""


class DmvfError(Exception):
    """Base of all errors that dmvf raises on purpose."""


class InputError(DmvfError, ValueError):
    """The data or a parameter is not acceptable."""


class BudgetError(InputError):
    """The job cannot run within `max_memory`."""


class MissingPathError(DmvfError, FileNotFoundError):
    """An input does not exist."""


class OutputExistsError(DmvfError, FileExistsError):
    """An output exists already, or another process is writing it."""


class StorageError(DmvfError, OSError):
    """A write failed, for example on a full disk."""


class DamagedStoreError(StorageError, ValueError):
    """A store is unfinished, or its contents are not what was written."""


class ClusterError(DmvfError, RuntimeError):
    """The cluster did not start, or its workers cannot run the job."""
