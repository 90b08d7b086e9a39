"""stories260K, with what llama2.c's own program writes with it."""

import json

from llamascope.core.backend.sampler import Sampling
from support.data import data_file

CASES = range(3)  # greedy, top-p, and plain temperature


def checkpoint():
    return str(data_file("stories260K.bin"))


def expected(case):
    return json.loads(data_file("stories260K.expected.json").read_text())[case]


def sampling(story):
    return Sampling(story["temperature"], story["top_p"], story["seed"])
