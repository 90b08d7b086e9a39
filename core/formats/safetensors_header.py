"""The table of tensors at the start of a safetensors file.

The `safetensors` package maps the file, and cannot read a header over the network.
"""

import math

from ..model.fields import Fields, brief
from ..model.quant import FLOAT_TYPES
from .files import MAX_TEXT_BYTES, File
from .json_file import parse_json
from .stored import MAX_TENSORS, StoredTensor, float_tensor


def read_safetensors(file: File) -> dict[str, StoredTensor]:
    length = int.from_bytes(file.read(0, 8), "little")
    file.require_at_most(length, MAX_TEXT_BYTES, "bytes")
    header = parse_json(file, file.read(8, length).tobytes())
    file.require_at_most(len(header.values), MAX_TENSORS, "tensors")
    names = (name for name in header.values if name != "__metadata__")
    return {name: _stored(file, 8 + length, name, header.section(name)) for name in names}


def _stored(file: File, start: int, name: str, entry: Fields) -> StoredTensor:
    shape, span = entry.list_of("shape", int), entry.list_of("data_offsets", int)
    kind = entry.get("dtype", str)
    if len(span) != 2 or len(shape) > 8 or span[0] > span[1] or not all(0 <= n < 2**63 for n in shape + span):
        raise file.damaged(f"its tensor {brief(name)} has an impossible shape or place")
    nbytes, dtype = span[1] - span[0], FLOAT_TYPES.get(kind.lower())
    if dtype is not None and nbytes != math.prod(shape) * dtype.itemsize:
        raise file.damaged(f"its tensor {brief(name)} has {nbytes:,} bytes for the shape {tuple(shape)}")
    shown, reader = ascii(kind)[1:-1][:16], None if dtype is None else float_tensor
    return StoredTensor(file, start + span[0], nbytes, tuple(shape), shown, reader)
