"""Times each study's best variants beside their peers, at the sizes that the lab's targets name.

python scripts/lab_targets.py [STUDY...]
"""

# pyright: reportMissingImports=false

import sys

from llamascope.core.lab import experiment, tables
from llamascope.core.lab.rows import Row, with_speedups
from llamascope.core.lab.studies import open_study
from llamascope.core.progress import quiet

# A study's variants, and its sizes; with none, the whole of its first sweep.
TARGETS = {
    "matvec": ("cublas float4 f16 int8", "288x288 2048x768 32000x288 4096x4096 11008x4096 4096x11008"),
    "layernorm": (
        "pytorch shaped double-buffer",
        "64x768 4096x256 4096x1023 256x32768 16384x4096 4096x16384",
    ),
    "sgemm": ("cublas generated double-buffer", ""),
    "conv": ("im2col-cublas generated", ""),
    "spmv": ("cupy-csr csr shared-x f16 fp8 scipy-csc", ""),
}


def main(names: list[str]) -> None:
    for name in names:
        study, (variants, sizes) = open_study(name), TARGETS[name]
        wanted = experiment.Experiment(
            study.source,
            list(map(study.variant, variants.split())),
            list(map(study.size, sizes.split())) or study.sizes(""),
            counters=False,
        )
        rows: list[Row] = []
        try:
            rows.extend(row for row in experiment.run(wanted, quiet) if isinstance(row, Row))
        finally:
            print(name, tables.results_text(with_speedups(rows, study.peers), False), sep="\n", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(TARGETS))
