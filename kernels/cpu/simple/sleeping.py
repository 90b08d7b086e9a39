"""A thread pool as a C programmer would write it: one mutex, and two condition variables.

It is compiled so that a wake-up costs what the operating system charges. In Python each thread would also
queue for the GIL.
"""

from ..codegen import system, vectors
from ..codegen.jit import call, compiled, external, floats, longs
from .records import Sleepers

clock_ns, plain_read = map(external, (system.clock_ns, vectors.plain_read))


@compiled
def _sleep(pool: Sleepers, condition: int) -> None:
    """Let go of the mutex until `condition` is signalled. Only Windows looks at the last two: no time-out."""
    call(pool.system.wait, condition, pool.mutex, -1, 0)


def serve(pool: Sleepers, me: int) -> None:
    """The life of a thread."""
    done, times_ns = 0, longs(pool.times_ns, 2 * me)
    call(pool.system.lock, pool.mutex)
    while True:
        while pool.jobs == done:
            _sleep(pool, pool.posted)
        done, task = pool.jobs, pool.task
        call(pool.system.unlock, pool.mutex)
        if not task:
            return
        times_ns[0] = clock_ns()
        call(task, pool, me)
        times_ns[1] = clock_ns()
        call(pool.system.lock, pool.mutex)
        pool.working -= 1
        if pool.working == 0:
            call(pool.system.wake_all, pool.finished)


def post(pool: Sleepers, task: int) -> None:
    """Have every thread call `task(pool, thread)`, and sleep until all have. Task 0 ends the threads."""
    call(pool.system.lock, pool.mutex)
    pool.task, pool.working = task, pool.threads if task else 0
    pool.jobs += 1
    call(pool.system.wake_all, pool.posted)
    while pool.working:
        _sleep(pool, pool.finished)
    call(pool.system.unlock, pool.mutex)


def multiply_share(pool: Sleepers, me: int) -> None:
    """Rows are split evenly, and the last thread takes the rest."""
    job, each = pool.product, pool.product.rows // pool.threads
    last = job.rows if me == pool.threads - 1 else (me + 1) * each
    y, matrix, x = floats(job.y, 0), floats(job.matrix, 0), floats(job.x, 0)
    call(pool.multiply_rows, y, matrix, x, job.columns, me * each, last)


def read_share(pool: Sleepers, me: int) -> None:
    """For the limit: this thread's part of every matrix, with no arithmetic and no sleep between them."""
    for _ in range(pool.read.laps):
        for index in range(pool.read.count):
            matrix = longs(pool.read.matrices, 2 * index)  # its address, and the bytes of a part
            plain_read(matrix[0] + me * matrix[1], matrix[1], pool.read.style)


ENTRIES = [serve, post, multiply_share, read_share]
