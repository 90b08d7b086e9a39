"""What the threads of `threads-condvar` share with Python."""

from typing import Annotated, Any, TypeAlias

from ..codegen.records import record

SLEEPERS = record(
    "threads mutex posted finished jobs task working times_ns multiply_rows",
    system=record("lock unlock wait wake_all"),
    product=record("y matrix x columns rows"),
    read=record("matrices count laps style"),
)
"""The mutex guards `jobs` (so far), `task` and `working` (threads)."""

Sleepers: TypeAlias = Annotated[Any, SLEEPERS]
