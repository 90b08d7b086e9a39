"""Running the lab in tests."""

import json
import textwrap
from dataclasses import replace

from llamascope.core.lab import experiment, history
from llamascope.core.lab.experiment import LabRun
from llamascope.core.lab.sources import Source
from llamascope.core.lab.studies import open_study
from llamascope.core.system.decoding import encode
from llamascope.core.system.progress import quiet
from llamascope.core.worker.supervisor import Outcome
from llamascope.kernels.lab.job import lab_job

GOOD = "def kernel(out, weights, x):\n    out[:] = weights @ x\n"


def python(name, body, head=""):
    """A matvec kernel, of which `body` is the inside."""
    inside = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    return Source(name, "py", f"import numpy as np\n{head}\ndef kernel(out, weights, x):\n{inside}\n")


def wanted(study, sources, sizes, **more):
    """`sources` may name variants, and `sizes` is a sweep's name or a list of sizes as a user writes them."""
    study = open_study(str(study))
    sources = [study.variant(one) if isinstance(one, str) else one for one in sources]
    sizes = study.sizes(sizes) if isinstance(sizes, str) else list(map(study.size, sizes))
    return replace(LabRun(study.source, sources, sizes, counters=False), **more)


def job(**arguments):
    return lab_job(json.loads(encode(arguments)), quiet)


def here(*arguments, **more):
    """The rows, from this process: quicker, for kernels that do no harm."""
    messages = job(task="run", experiment=wanted(*arguments, **more), done=[])
    return [one.result for one in messages if isinstance(one, Outcome)]


def in_child(*arguments, **more):
    return list(experiment.run(wanted(*arguments, **more), quiet))


def listing(study, source, size, architecture=None):
    (found,) = job(task="inspect", experiment=wanted(study, [source], [size]), architecture=architecture)
    return found


def lab_run(sources, rows, sizes=("4x4",), mode="run"):
    """A matvec run with made-up rows, which is not stored."""
    run = history.begin(wanted("matvec", sources, sizes, mode=mode), None)
    return replace(run, document=replace(run.document, rows=rows))
