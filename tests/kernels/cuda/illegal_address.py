"""Spoils this process's CUDA context in mid-story, and prints what the engine made of it."""

import ctypes
import sys

import cupy

from llamascope.core.backend.options import BackendOptions
from llamascope.core.backend.sampler import Sampling
from llamascope.core.engine import commands, events
from llamascope.kernels.cuda.runtime.launch import Program
from llamascope.kernels.registry import REGISTRY
from support.engines import Stepped

rig = Stepped(REGISTRY)
rig.obey(
    commands.Select(BackendOptions("cuda")), commands.Open(sys.argv[1]), commands.Start("", Sampling(0), 100)
)
nowhere = ctypes.c_uint64(8)
culprit = Program("naive.cu")
ctypes.pythonapi.Py_IncRef(ctypes.py_object(culprit))  # Unloading it would fail, and say so.
culprit.kernel("matvec", cupy.cuda.Stream.null, 1)(1, nowhere, nowhere, nowhere, 1, 1, nowhere)
ctypes.CDLL("libcuda.so.1").cuCtxSynchronize()
rig.obey(commands.Continue())
print(rig.of(events.Problem)[0].message)
print(rig.of(events.Availability)[-1].reasons["cuda"])
print(*(event.setup.backend for event in rig.of(events.Switched)))
print(rig.tokens())
