"""What the Code view says and shows of a kernel that the user has kept as a backend."""

import json
from functools import partial

from ...core.backend.code import BackendCode, CodePart, Idea, MachineCode, Symbol
from ...core.backend.spec import BackendSpec
from ...core.lab.sources import Source
from ...core.model.stages import MATMULS
from ...core.model.weights import Weights
from ...core.system.decoding import encode
from ...core.system.errors import UserError
from ...core.system.progress import Progress


def kept_idea(source: Source, like: BackendSpec) -> Idea:
    """`like` is the backend whose matmul the kernel replaces."""
    what = (
        f"Your kernel from the Lab does every matmul of the reference pass, in place of {like.id}'s library."
    )
    return Idea(
        "Your kernel",
        what,
        f"{what} {source.summary}".rstrip(),
        "It runs in a child process, with Python between the matmuls, so a small model hides what it gains.",
    )


def _machine_code(
    source: Source, compiled: str, weights: Weights, device: int, progress: Progress
) -> MachineCode:
    """As the Lab lists it, at the size of the model's first matrix."""
    from ...core.lab.experiment import LabRun
    from ...core.lab.studies import Size, open_study
    from .job import lab_job

    matrix, is_python = weights.multiplied()[0], source.kind == "py"
    size: Size = {"rows": matrix.rows, "columns": matrix.columns}
    experiment = json.loads(encode(LabRun(open_study("matvec").source, [source], [size], device=device)))
    if is_python and source.on_gpu:
        raise UserError("This kernel is Python that calls a GPU library, so it has no SASS of its own.")
    task = {"task": "assemble"} if is_python else {"task": "inspect", "architecture": None}
    (listing,) = lab_job({**task, "experiment": experiment}, progress)
    if not listing.functions():
        raise UserError(listing.failure(source.filename) or listing.no_assembly or listing.no_sass)
    target = "this processor" if is_python else f"sm_{listing.architecture}"
    return MachineCode(
        listing.language, f"{target}, at {matrix.rows} × {matrix.columns}", listing.functions()
    )


def kept_code(source: Source, like: BackendSpec) -> BackendCode:
    """The text is the one that was kept, which a later edit of its draft does not change."""
    symbols = [
        Symbol(source.filename, source.name, source.text),
        *(Symbol(name, name, text) for name, text in source.headers),
        Symbol("kernels/lab", "_Server._matmul"),
    ]
    own = CodePart("The matmul", MATMULS, symbols, source.filename, ("matvec", source.name))
    others = [part for part in like.code.parts if part.stages != MATMULS]
    return BackendCode([own, *others], partial(_machine_code, source))
