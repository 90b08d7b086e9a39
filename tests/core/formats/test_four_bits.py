"""MXFP4, and four-bit rows that are read without being unpacked."""

import gguf
import numpy as np
import pytest

from llamascope.core.hub.library import describe
from llamascope.core.hub.opening import open_model
from llamascope.core.model.finite import DamagedWeights, checked_weights
from llamascope.core.system.errors import UserError
from support.backends import assert_close, reference_logits
from support.checkpoints import CONFIG, random_blocks, random_state, write_folder, write_gguf
from support.families import STORY, saved
from support.family_ggufs import as_converted, as_released_in_mxfp4, experts_in_mxfp4, write_converted

Kind = gguf.GGMLQuantizationType
QWEN3 = CONFIG | {"model_type": "qwen3"}
QUERIES = "model.layers.0.self_attn.q_proj.weight"
DOWN_SCALES = "model.layers.0.mlp.experts.down_proj_scales"


def gpt_oss_folder(path, change=lambda state: None):
    state = as_released_in_mxfp4(saved("gpt-oss").state)
    change(state)
    config = saved("gpt-oss").config | {"quantization_config": {"quant_method": "mxfp4"}}
    return str(write_folder(path, config, state, shards=2))  # which parts the codes from their scales


def gpt_oss_gguf(path):
    architecture, keys, tensors = as_converted(saved("gpt-oss").config, saved("gpt-oss").state)
    return str(write_converted(path / "m.gguf", architecture, keys, tensors, experts_in_mxfp4(tensors)))


def with_queries(path, kind, blocks):
    state = random_state(QWEN3) | {QUERIES: blocks}
    return open_model(str(write_gguf(path / "m.gguf", QWEN3, state, {QUERIES: kind})))


def assert_nibbles_are_the_codes(tensor):
    for start, stop in [(0, tensor.rows), (3, 4), (5, 45), (tensor.rows - 3, tensor.rows + 5)]:
        (packed, scales), rows = tensor.nibbles(start, stop), tensor.read(start, stop)
        unpacked = np.concatenate([packed & 15, packed >> 4], axis=-1).reshape(len(packed), -1)
        np.testing.assert_array_equal(unpacked, rows.codes)
        np.testing.assert_array_equal(scales, rows.scales)
        assert (packed.dtype, scales.dtype) == (np.uint8, np.float16)


@pytest.mark.parametrize("write", [gpt_oss_folder, gpt_oss_gguf])
def test_mxfp4_experts_stay_four_bits_and_give_transformers_logits(tmp_path, write):
    model = open_model(write(tmp_path))
    assert model.notes == ()
    assert_close(saved("gpt-oss").logits, reference_logits(model.weights, STORY), exact=True)
    assert describe(model.source).parameters == sum(one.size for one in saved("gpt-oss").state.values())
    layer = checked_weights(model).layers[1]
    for tensor in (layer.experts_gate, layer.experts_up, layer.experts_down, layer.experts_up[7:100]):
        assert tensor.encoding == "mxfp4"
        assert_nibbles_are_the_codes(tensor)


def test_experts_that_are_halves_of_one_tensor_give_their_nibbles(tmp_path):
    """gpt-oss has the only experts here whose rows are whole blocks. Without its biases, it is a Granite."""
    _, keys, tensors = as_converted(saved("gpt-oss").config, saved("gpt-oss").state)
    halves = [tensors.pop(f"blk.0.ffn_{part}_exps.weight") for part in ("gate", "up")]
    tensors["blk.0.ffn_gate_up_exps.weight"] = np.concatenate(halves, axis=1)
    kept = {name: one for name, one in tensors.items() if not name.endswith(("bias", "sinks.weight"))}
    kept |= {
        f"blk.{layer}.ffn_norm.weight": kept.pop(f"blk.{layer}.post_attention_norm.weight")
        for layer in (0, 1)
    }
    kinds = {"blk.0.ffn_gate_up_exps.weight": Kind.Q4_0}
    model = open_model(str(write_converted(tmp_path / "m.gguf", "granitemoe", keys, kept, kinds)))
    assert_nibbles_are_the_codes(up := model.weights.layers[0].experts_up)
    expected = gguf.dequantize(gguf.quantize(halves[1].copy(), Kind.Q4_0), Kind.Q4_0)
    np.testing.assert_array_equal(up.floats(), expected.reshape(-1, 64))


@pytest.mark.parametrize("kind", [Kind.Q4_0, Kind.IQ4_NL], ids=lambda kind: kind.name)
def test_nibbles_follow_the_reordering_for_rope(tmp_path, kind):
    weights = checked_weights(with_queries(tmp_path, kind, random_blocks(kind, 64, 64)))
    assert_nibbles_are_the_codes(weights.layers[0].wq)
    assert weights.layers[0].wk.nibbles(0, 8) is None
    assert weights.layers[0].wq.converted("q8_0").nibbles(0, 8) is None


def test_nibbles_with_a_scale_that_is_not_finite_are_refused(tmp_path):
    blocks = random_blocks(Kind.Q4_0, 64, 64)
    blocks[9, 18:20] = np.float16([np.nan]).view(np.uint8)
    with pytest.raises(DamagedWeights):
        checked_weights(with_queries(tmp_path, Kind.Q4_0, blocks)).layers[0].wq.nibbles(0, 64)


def down_with_exponent(path, exponent):
    return (
        open_model(gpt_oss_folder(path, lambda state: state[DOWN_SCALES].fill(exponent)))
        .weights.layers[0]
        .experts_down
    )


@pytest.mark.parametrize("exponent", [104, 143])
def test_the_mxfp4_scales_at_the_ends_of_f16_are_exact(tmp_path, exponent):
    assert_nibbles_are_the_codes(down := down_with_exponent(tmp_path, exponent))
    assert np.abs(down.floats()).max() == 6 * 2.0 ** (exponent - 127)


@pytest.mark.parametrize("exponent", [144, 255])
@pytest.mark.parametrize("way", ["read", "nibbles"])
def test_an_mxfp4_scale_too_large_for_f16_is_refused(tmp_path, exponent, way):
    with pytest.raises(UserError, match=rf"MXFP4 weights with the scale 2\^{exponent - 127}"):
        getattr(down_with_exponent(tmp_path, exponent), way)(0, 4)


def test_an_mxfp4_scale_too_small_for_f16_loses_only_weights_under_4e_7(tmp_path):
    down = down_with_exponent(tmp_path, 103)
    assert not down.nibbles(0, 4).scales.any()
    assert 0 < np.abs(down.floats()).max() < 4e-7


def test_mxfp4_codes_and_scales_that_do_not_match_are_refused(tmp_path):
    def cut(state):
        state[DOWN_SCALES] = state[DOWN_SCALES][:4]

    with pytest.raises(UserError, match="and its scales are not MXFP4 blocks"):
        open_model(gpt_oss_folder(tmp_path, cut))
