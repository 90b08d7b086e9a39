import json

import pytest

from llamascope.core.lab.experiment import LabRun
from llamascope.core.lab.listing import CodeListing, Instruction
from llamascope.core.lab.sources import Source
from llamascope.core.system.decoding import decode, encode


def sent(value):
    return decode(type(value), json.loads(encode(value)))


def test_sizes_keep_their_types_and_a_source_its_digest():
    source = Source("caf\udce9", "cu", "", headers=(("a.cuh", "int a;"),))
    received = sent(LabRun(source, [source], [{"rows": 8, "density": 1.0}], tuned={}))
    assert repr(received.sizes) == "[{'rows': 8, 'density': 1.0}]"
    assert (received.study, received.study.digest) == (source, source.digest)


def test_an_instruction_keeps_all_its_128_bits():
    instruction = Instruction("f", 0, 0, "NOP", 2**128 - 1, None)
    assert sent(CodeListing(instructions=[instruction])).instructions[0].word == 2**128 - 1


def test_an_unknown_key_is_ignored_and_a_wrong_value_is_refused():
    fields = {"name": "a", "kind": "py", "text": "", "added_later": 1}
    assert decode(Source, fields) == Source("a", "py", "")
    with pytest.raises(ValueError, match="text"):
        decode(Source, fields | {"text": 1})
