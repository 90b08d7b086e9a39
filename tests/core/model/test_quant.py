import gguf
import numpy as np
import pytest

from llamascope.core.formats.random_tensors import RandomTensor
from llamascope.core.formats.shapes import open_shape
from llamascope.core.model.quant import quantise
from llamascope.core.model.weights import parameter_count


@pytest.mark.parametrize("encoding", ["q8_0", "q4_0"])
def test_quantising_gives_gguf_s_weights(encoding):
    rows = np.random.default_rng(0).normal(size=(40, 128)).astype(np.float32)
    rows[3] = 0
    kind = gguf.GGMLQuantizationType[encoding.upper()]
    assert np.array_equal(quantise(rows, encoding).floats(), gguf.dequantize(gguf.quantize(rows, kind), kind))


def test_a_random_tensor_is_the_same_however_it_is_cut():
    tensor = RandomTensor(9000, 173, (0, 1))
    assert np.array_equal(tensor.expanded(), tensor.floats())
    assert np.array_equal(tensor[[7, 8123]], tensor.floats()[[7, 8123]])


@pytest.mark.parametrize(
    ("shape", "published"),
    [
        ("15M", 15_191_712),
        ("42M", 41_689_600),
        ("110M", 109_529_856),
        ("135M", 134_515_008),
        ("360M", 361_821_120),
        ("1B", 1_235_814_400),
        ("7B", 6_738_415_616),
    ],
)
def test_a_shape_has_the_real_model_s_parameters(shape, published):
    assert parameter_count(open_shape(f"shape:{shape}").weights) == published
