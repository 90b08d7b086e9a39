# cuDNN through PyTorch, in f32 without TF32, free to try its algorithms and keep the fastest.
#
# lab: device = gpu
# lab: needs = torch
import torch


def prepare(out, images, weights, pad, stride):
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    images, weights = torch.from_dlpack(images), torch.from_dlpack(weights)
    return lambda: torch.conv2d(images, weights, None, stride, pad)
