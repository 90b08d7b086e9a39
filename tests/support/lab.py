"""Running the lab in tests."""

import textwrap
from dataclasses import asdict, replace

from llamascope.core.lab import experiment
from llamascope.core.lab.experiment import LabRun
from llamascope.core.lab.listing import CodeListing
from llamascope.core.lab.rows import LabResult
from llamascope.core.lab.sources import Source
from llamascope.core.lab.studies import open_study
from llamascope.core.system.progress import quiet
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


def here(*arguments, **more):
    """The rows, from this process: quicker, for kernels that do no harm."""
    task = {"task": "run", "done": [], "dropped": [], "passed": []}
    news = lab_job(task | {"experiment": asdict(wanted(*arguments, **more))}, quiet)
    return [LabResult(**one["row"]) for one in news if "ended" in one]


def in_child(*arguments, **more):
    return list(experiment.run(wanted(*arguments, **more), quiet))


def listing(study, source, size, architecture=None):
    fields = asdict(wanted(study, [source], [size]))
    (found,) = lab_job({"task": "inspect", "experiment": fields, "architecture": architecture}, quiet)
    return CodeListing.of(found)
