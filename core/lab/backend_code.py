"""The job that lists a backend's machine code. It compiles, which holds the GIL, so it runs in a child."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass

from ..backend.code import MachineCode
from ..backend.options import BackendOptions
from ..backend.registry import BackendRegistry
from ..hub.opening import open_model
from ..model.weights import at_precision
from ..system.decoding import decode
from ..system.errors import UserError
from ..system.progress import Progress
from ..worker import jobs


@dataclass(frozen=True)
class CodeRequest:
    setup: BackendOptions
    model: str  # the fused kernels are compiled for its shapes and its types of weight
    compiled: str  # as in `CodePart`


def machine_code_job(
    registry: BackendRegistry, arguments: object, progress: Progress
) -> Iterator[MachineCode]:
    request = decode(CodeRequest, arguments)
    spec = registry.spec(request.setup.backend)
    if spec.code.disassemble is None:
        raise UserError(f"{spec.id} has no machine code of its own.")
    weights = at_precision(open_model(request.model, progress=progress).weights, request.setup.precision)
    if reason := spec.unsupported_reason(weights):
        raise UserError(reason)
    yield spec.code.disassemble(request.compiled, weights, request.setup.device, progress)


def machine_code(request: CodeRequest, progress: Progress) -> Generator[MachineCode, None, None]:
    return jobs.run("machine-code", request, progress, kind=MachineCode)
