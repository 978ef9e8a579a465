"""Text that a library parses many lines at a time."""

from collections.abc import Callable, Iterator
from typing import IO, TypeVar

from dmvf.errors import InputError

_CHARACTERS_PER_READ = 1 << 21
Parsed = TypeVar("Parsed")


def batches_of_lines(file: IO[str]) -> Iterator[list[str]]:
    while text := file.read(_CHARACTERS_PER_READ) + file.readline():
        yield text.removesuffix("\n").split("\n")


def parse_lines(parse: Callable[[list[str]], Parsed], lines: list[str], url: str, first: int, fault: str) -> Parsed:
    """`first` is the number of the first line. Parsers do not tell which one they refuse, so narrow that down."""
    try:
        return parse(lines)
    except (ValueError, OverflowError):
        if len(lines) == 1:
            raise InputError(f"{url}, line {first}: {lines[0].strip()[:80]!r} {fault}") from None
        half = len(lines) // 2
        parse_lines(parse, lines[:half], url, first, fault)
        parse_lines(parse, lines[half:], url, first + half, fault)
        raise
