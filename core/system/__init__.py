"""The machine and the process: paths, settings, errors, the log, processors and NVML."""
