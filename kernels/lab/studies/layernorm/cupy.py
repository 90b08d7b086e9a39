# CuPy's array operations: a launch and a pass over memory for each.
#
# lab: device = gpu
import cupy as cp


def kernel(out, x, gain, bias, rms):
    centred = x if rms else x - x.mean(axis=1, keepdims=True)
    cp.multiply(centred / cp.sqrt((centred * centred).mean(axis=1, keepdims=True) + 1e-5), gain, out=out)
    if not rms:
        out += bias
