"""What the Code view says and shows of a kernel that the user has kept as a backend."""

from ...core.backend.code import BackendCode, CodePart, Idea, Symbol
from ...core.backend.spec import BackendSpec
from ...core.lab.sources import Source
from ...core.model.stages import MATMULS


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


def kept_code(source: Source, like: BackendSpec) -> BackendCode:
    """The text is the one that was kept, which a later edit of its draft does not change."""
    symbols = [
        Symbol(source.filename, source.name, source.text),
        *(Symbol(name, name, text) for name, text in source.headers),
        Symbol("kernels/lab", "_Server._matmul"),
    ]
    own = CodePart("The matmul", MATMULS, symbols, lab=("matvec", source.name))
    return BackendCode([own, *(part for part in like.code.parts if part.stages != MATMULS)])
