"""Spoils this process's CUDA context in mid-story, and prints what the engine made of it."""

import ctypes
import sys

import cupy

from llamascope.core import commands, events
from llamascope.core.backend import Setup
from llamascope.core.engine import Engine
from llamascope.core.text.sampler import Sampling
from llamascope.kernels.cuda.launch import Program
from llamascope.kernels.registry import LADDER

heard = []
engine = Engine(LADDER, heard.append, spawn=lambda task: task())


def obey(*many):
    for command in many:
        engine.send(command)
    while engine.step() is not None:
        pass


def of(kind):
    return [event for event in heard if isinstance(event, kind)]


obey(commands.Select(Setup("cuda")), commands.Open(sys.argv[1]), commands.Start("", Sampling(0), 100))
nowhere = ctypes.c_uint64(8)
culprit = Program("naive.cu")
ctypes.pythonapi.Py_IncRef(ctypes.py_object(culprit))  # Unloading it would fail, and say so.
culprit.kernel("matvec", cupy.cuda.Stream.null, 1)(1, nowhere, nowhere, nowhere, 1, 1, nowhere)
ctypes.CDLL("libcuda.so.1").cuCtxSynchronize()
obey(commands.Continue())
print(of(events.Problem)[0].message)
print(of(events.Obstacles)[-1].reasons["cuda"])
print(*(event.setup.backend for event in of(events.Switched)))
print([token for event in of(events.Tokens) for token in event.batch.tokens.tolist()])
