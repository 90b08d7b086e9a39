# PyTorch's fused kernel.
#
# lab: device = gpu
# lab: needs = torch
import torch
from torch.nn.functional import layer_norm, rms_norm


def prepare(out, x, gain, bias, width, rms):
    x, gain, bias = map(torch.from_dlpack, (x, gain, bias))
    return lambda: rms_norm(x, [width], gain, 1e-5) if rms else layer_norm(x, [width], gain, bias, 1e-5)
