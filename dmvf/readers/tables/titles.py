"""Tell a title from the table below it."""

import re

from dmvf.errors import InputError
from dmvf.readers.tables.records import Record, ragged
from dmvf.storage.looks import looks_like_number


def require_titles(url: str, records: list[Record], first: list[str], delimiter: str) -> None:
    """Above rows without a header, make sure that what is skipped is no part of the table."""
    for line, cells in records:
        if not is_title(cells):
            raise ragged(url, (line, cells), [str(number + 1) for number in range(len(first))])
        if cells[0].startswith(("#", "sep=")):
            continue
        if len(cells) == len(first) and not looks_like_number(first[0]):
            raise InputError(
                f"{url}, line {line} ({cells[0][:80]}) could be a title, or a sample without values. "
                "Give the number of lines above the table in skip_rows= (--skip-rows)."
            )
        if len(cells) == 1 and delimiter == "," and len(first) == 2 and re.fullmatch(r"-?\d+,\d+", ",".join(first)):
            raise InputError(
                f"{url} could be one column with decimal commas, or two below a title. "
                "Say delimiter=';' (--delimiter) or skip_rows= (--skip-rows)."
            )


def is_title(cells: list[str]) -> bool:
    is_alone = not any(cell.strip() for cell in cells[1:]) and not looks_like_number(cells[0])
    return is_alone or cells[0].startswith(("#", "sep="))


def find_start(records: list[Record], width: int) -> int:
    """Return the place of the header, or of the first row if there is none."""
    for place, (_, cells) in enumerate(records):
        following = records[place + 1][1] if place + 1 < len(records) else []
        is_names = not any(map(looks_like_number, cells)) and not is_title(cells)
        is_above_rows = is_names and len(following) == width and any(map(looks_like_number, following))
        if len(cells) == width:
            # A spreadsheet pads a title to the table's width.
            is_above_names = len(following) == width and not any(map(looks_like_number, following))
            is_padded = width > 1 and not any(cell.strip() for cell in cells[1:]) and is_title(cells)
            if not (is_padded and (is_above_names or (width > 2 and not place))):
                return place
        elif is_above_rows or sum(map(looks_like_number, cells)) > 1:
            return place
    return 0
