"""Measures of quality in the run store."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

from ..results.store import Contents, Heading, Store, new_uid
from ..system.environment import cpu_info
from ..system.errors import UserError
from .quality import Quality

KIND = "quality"


@dataclass(frozen=True)
class QualityDocument:
    text: str  # the name of the file that was scored; empty for the bundled text
    rows: Sequence[Quality]


def recorded(
    results: Generator[Quality, None, None],
    text: str,
    store: Store,
    complain: Callable[[str], None],
) -> Generator[Quality, None, None]:
    """Pass `results` on, and store them as one run however they end."""
    rows: list[Quality] = []
    try:
        with contextlib.closing(results):
            for row in results:
                rows.append(row)
                yield row
    finally:
        if rows:
            heading = Heading(new_uid(), "", KIND, None, "")
            contents = Contents([row.model for row in rows], [row.backend for row in rows], [cpu_info()])
            try:
                store.keep_document(heading, rows[0].reference, QualityDocument(text, rows), contents)
            except UserError as error:
                complain(f"These results are not stored. {error}")
