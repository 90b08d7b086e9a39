"""Stored lab and quality runs as text, in the form in which their own commands print them."""

from collections.abc import Sequence
from dataclasses import asdict

from ..bench.quality_history import QualityDocument
from ..lab import history, tables
from ..results.store import DOCUMENT_KINDS, Run, Store
from ..results.tables import to_csv, to_json
from ..system.errors import UserError
from ..system.figures import printable
from .quality import quality_text

_Document = history.LabDocument | QualityDocument


def _markdown(document: _Document) -> str:
    if isinstance(document, QualityDocument):
        return f"{quality_text(document.rows)}\n"
    return f"{tables.results_text(document.rows, document.mode == 'tune')}\n"


def _read(store: Store, run: Run) -> _Document:
    return store.document(run.id, history.LabDocument if run.kind == history.KIND else QualityDocument)


def to_text(store: Store, ids: Sequence[int] | None, form: str) -> str | None:
    """`form` is one of `exports.FORMATS`. Gives None unless `ids` name lab or quality runs."""
    runs = store.runs(list(dict.fromkeys(ids or ())))
    kinds = list(dict.fromkeys(run.kind for run in runs))
    if not set(kinds) & set(DOCUMENT_KINDS):
        return None
    if len(kinds) > 1:
        raise UserError(f"{' and '.join(kinds)} runs have different columns. Export each kind by itself.")
    documents = {run: _read(store, run) for run in runs}
    if form == "md":
        return "\n".join(f"Run {printable(run.title)}\n\n{_markdown(one)}" for run, one in documents.items())
    rows = [
        asdict(row) | {"run_uid": run.uid, "run_name": run.name, "run_command": run.command}
        for run, document in documents.items()
        for row in document.rows
    ]
    if form == "csv":
        return to_csv(list(rows[0]), (list(row.values()) for row in rows))
    return "".join(f"{to_json(value)}\n" for value in (rows if form == "jsonl" else [rows]))
