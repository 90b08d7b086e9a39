# PyTorch on the processor.
#
# lab: needs = torch
import torch


def prepare(out, x, gain, bias, rms):
    x, gain, bias = map(torch.from_numpy, (x, gain, bias))
    if rms:
        return lambda: torch.rms_norm(x, gain.shape, gain, 1e-5)
    return lambda: torch.layer_norm(x, gain.shape, gain, bias, 1e-5)
