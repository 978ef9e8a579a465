"""Read and check a cluster config. Messages name keys but never quote values, which may be secret."""

import inspect
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from dask.utils import parse_bytes, parse_timedelta

from dmvf.errors import InputError, suggest

KINDS = ("local", "scheduler", "ssh", "slurm", "pbs", "kubernetes")
SECRET_OPTIONS = {"env", "password", "passphrase", "client_keys"}
# A bare number counts bytes, so `memory: 16` is a slip. No worker starts in less than this.
LEAST_MEMORY = 50_000_000


@dataclass(frozen=True)
class Config:
    """A checked config. `memory` is in bytes per worker and `timeout` in seconds."""

    kind: str
    workers: int | None
    threads: int
    memory: int | None
    timeout: float
    options: dict[str, Any] = field(repr=False)

    def describe(self, error: BaseException) -> str:
        """Return a launcher's error as text, without the secrets in the options."""
        text = str(error).strip() or type(error).__name__
        for secret in sorted(secrets_in(self.options), key=len, reverse=True):
            text = text.replace(secret, "***")
        return text


def secrets_in(value: Any, secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from secrets_in(item, secret or key in SECRET_OPTIONS)
    elif isinstance(value, list):
        for item in value:
            yield from secrets_in(item, secret)
    elif secret and len(str(value)) > 3:  # Masking a value like "1" would garble the message.
        yield str(value)


def read_config(source: str | PathLike[str] | Mapping[str, Any]) -> Config:
    """Return the checked config in a YAML file or a mapping."""
    given = read_yaml(Path(source).expanduser()) if isinstance(source, str | PathLike) else source
    if not isinstance(given, Mapping):
        raise InputError("A cluster config must be a mapping, such as `kind: local`.")
    check_keys(given, [entry.name for entry in fields(Config)], "key")
    given = {key: value for key, value in given.items() if value is not None}

    kind = given.get("kind")
    if kind not in KINDS:
        raise InputError(f"The cluster's `kind` is missing or unknown. {suggest(str(kind), sorted(KINDS))}")
    if kind == "scheduler" and given.keys() & {"threads", "memory"}:
        raise InputError("`threads` and `memory` cannot be set for workers that are already running.")
    if kind not in ("local", "scheduler") and "memory" not in given:
        raise InputError(f"A cluster of kind {kind} needs each worker's `memory`, such as 8GB.")
    if not isinstance(given.get("options", {}), Mapping):
        raise InputError("The cluster's `options` must be a mapping.")

    return Config(
        kind=kind,
        workers=count(given["workers"], "workers") if "workers" in given else None,
        threads=count(given.get("threads", 1), "threads"),
        memory=memory_bytes(given["memory"]) if "memory" in given else None,
        timeout=timeout_seconds(given.get("timeout", "30m" if kind in ("slurm", "pbs") else "5m")),
        options=dict(given.get("options", {})),
    )


def read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the cluster config {path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError) as error:
        # The parser's own message quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise InputError(f"The cluster config {path} is not valid YAML{place}.") from None


def check_keys(given: Iterable[Any], known: Collection[str], noun: str = "option") -> None:
    """Refuse the first key that is not known, suggesting the nearest that is."""
    for key in given:
        if key not in known:
            raise InputError(f"The cluster config takes no {noun} {key!r}. {suggest(str(key), sorted(known))}")


def keywords(*launchers: Callable[..., Any]) -> set[str]:
    """Return the names of the parameters that the launchers accept."""
    parameters = (p for launcher in launchers for p in inspect.signature(launcher).parameters.values())
    return {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def names(value: Any, option: str) -> list[str]:
    """Check a list of strings. A lone string would be read letter by letter."""
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise InputError(f"The cluster option `{option}` must be a list of strings.")
    return value


def count(value: Any, key: str) -> int:
    if type(value) is not int or value < 1:
        raise InputError(f"The cluster's `{key}` must be a whole number, 1 or more.")
    return value


def memory_bytes(value: Any) -> int:
    with suppress(ValueError, OverflowError):
        if (size := parse_bytes(str(value))) >= LEAST_MEMORY:
            return size
    raise InputError("The cluster's `memory` must be a size with a unit, such as 8GB, and at least 50MB.")


def timeout_seconds(value: Any) -> float:
    with suppress(ValueError, LookupError):
        if 0 < (seconds := parse_timedelta(str(value))) < math.inf:
            return seconds
    raise InputError("The cluster's `timeout` must be a positive duration, such as 90s or 10m.")
