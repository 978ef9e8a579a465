"""Check that a cluster's workers can run the job, before it starts."""

from collections.abc import Sequence
from typing import Any

from dmvf import __version__
from dmvf.errors import ClusterError

_WAIT_SECONDS = 1800


def list_workers(client: Any) -> list[dict[str, Any]]:
    """Return the scheduler's record of each worker, waiting for the first if there is none."""
    while not (workers := client.scheduler_info(n_workers=-1)["workers"]):
        try:
            # A task, so that an adaptive cluster sees a reason to grow.
            client.submit(int, pure=False).result(timeout=_WAIT_SECONDS)
        except TimeoutError:
            raise ClusterError(f"The cluster had no worker for {_WAIT_SECONDS} seconds. Start some.") from None
    return list(workers.values())


def check_workers(client: Any, inputs: Sequence[str], scratch: str) -> None:
    """Name each worker that has another dmvf, or cannot reach the inputs or the scratch folder."""
    version = __version__

    # Defined here, so that it is sent whole and runs where dmvf is missing or different.
    def find_problem() -> str | None:
        try:
            import dmvf
        except ImportError:
            return f"has no dmvf; install version {version} there"
        if dmvf.__version__ != version:
            return f"has dmvf {dmvf.__version__}, and the driver {version}; install the same on both"
        from dmvf.storage import files

        for url in inputs:
            try:
                if not files.exists(url):
                    return f"cannot see {url}; put it on storage that all workers share, and give them access"
            except Exception as error:
                return f"cannot read {url} ({type(error).__name__}); give it access and credentials"
        try:
            files.read(f"{scratch}/probe")
            files.write(f"{scratch}/reply", b"")
        except Exception as error:
            return f"cannot use {scratch} ({type(error).__name__}); set work_dir to storage that all workers share"
        return None

    # A worker that dies just now is replaced like any other.
    answers = client.run(find_problem, on_error="ignore")
    problems = [f"Worker {address} {problem}." for address, problem in sorted(answers.items()) if problem]
    if problems:
        more = [f"So do {len(problems) - 10} more workers."] if len(problems) > 10 else []
        raise ClusterError("\n".join(problems[:10] + more))
