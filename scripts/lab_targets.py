"""Times each study's best variants beside their peers, over its first sweep, with nothing tuned.

python scripts/lab_targets.py [STUDY...]
"""

# pyright: reportMissingImports=false

import sys

from llamascope.core.lab import experiment, tables
from llamascope.core.lab.rows import LabResult, with_speedups
from llamascope.core.lab.studies import open_study
from llamascope.core.system.progress import quiet

CONTENDERS = {
    "matvec": "cublas float4 f16 int8",
    "layernorm": "pytorch shaped",
    "sgemm": "cublas generated",
    "conv": "im2col-cublas cudnn generated",
    "spmv": "cupy-csr scipy-csc csr shared-x f16 fp8",
}


def main(names: list[str]) -> None:
    for name in names:
        study = open_study(name)
        variants = list(map(study.variant, CONTENDERS[name].split()))
        wanted = experiment.LabRun(study.source, variants, study.sizes(""), counters=False, tuned={})
        rows: list[LabResult] = []
        try:
            rows.extend(row for row in experiment.run(wanted, quiet) if isinstance(row, LabResult))
        finally:
            print(name, tables.results_text(with_speedups(rows, study.peers), False), sep="\n", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(CONTENDERS))
