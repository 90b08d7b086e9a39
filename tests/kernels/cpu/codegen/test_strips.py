import numpy as np

from llamascope.core.model.quant import Codes
from llamascope.core.model.tensors import Nibbles
from llamascope.kernels.cpu.codegen import strips


def test_a_files_nibbles_are_laid_out_as_their_unpacked_codes_are():
    rng = np.random.default_rng(0)
    packed, scales = rng.integers(0, 256, (45, 3, 16), np.uint8), rng.normal(size=(45, 3)).astype(np.float16)
    codes = np.concatenate([packed & 15, packed >> 4], axis=-1).reshape(45, 96)
    from_nibbles, from_codes = np.zeros((2, 2, strips.strip_bytes("q4_0", 96)), np.uint8)
    strips.write_nibbles(Nibbles(packed, scales), from_nibbles)
    strips.write_strips(Codes("q4_0", codes, scales.astype(np.float32)), from_codes)
    assert from_codes.any() and np.array_equal(from_nibbles, from_codes)
