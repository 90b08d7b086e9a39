"""Every kind of checkpoint gives transformers' logits, on every backend."""

import itertools
import json
import struct
import sys

import gguf
import ml_dtypes
import numpy as np
import pytest

from llamascope.core.hub.opening import open_model
from llamascope.core.model.weights import is_f32
from support import in_transformers
from support.backends import EVERY_BACKEND, assert_close, loaded, reference_logits
from support.checkpoints import (
    CONFIG,
    TOKENS,
    in_adjacent_pairs,
    in_groups,
    random_blocks,
    random_state,
    transformers_logits,
    write_folder,
    write_gguf,
    write_llama2c,
)

Kind = gguf.GGMLQuantizationType
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
LINEAR = {"rope_scaling": {"type": "linear", "factor": 4.0}}
SCALED = {"rope_scaling": LLAMA3, "rope_theta": 500, "head_dim": 16}
TIED, QWEN2 = {"tie_word_embeddings": True}, {"model_type": "qwen2"}
QWEN3 = {"model_type": "qwen3", "head_dim": 16, "rms_norm_eps": 1e-2, "rope_theta": 1e6}
WIDE = {"hidden_size": 256, "intermediate_size": 256}


def folder(dtype=np.float32, shards=1, **changes):
    def build(path):
        config = CONFIG | changes
        state = {name: array.astype(dtype) for name, array in random_state(config).items()}
        return write_folder(path, config, state, shards), config, state

    return build


def saved_by_transformers(path):
    _, config, state = folder(**SCALED, **TIED)(path / "source")
    in_transformers.save_in_shards(path / "source", path / "saved")
    (path / "source/tokenizer.json").rename(path / "saved/tokenizer.json")
    return path / "saved", config, state


def plain_gguf(keys=None, parts=0, **changes):
    def build(path):
        config = CONFIG | changes
        state, extra = random_state(config), {}
        if config.get("rope_scaling") is LLAMA3:
            scaled = in_transformers.llama3_rope_frequencies(config)
            extra["rope_freqs.weight"] = (500 ** (-np.arange(8) / 8) / scaled).astype(np.float32)
        write_gguf(path / "m.gguf", config, state | extra, keys=keys, split_max_tensors=parts)
        return max(path.iterdir()), config, state  # the last part, of a split file

    return build


def quantised_gguf(*names, **changes):
    def build(path):
        config, turns = CONFIG | WIDE | changes, itertools.cycle(names)
        state, kinds = random_state(config), {}
        stored = dict(state)
        for seed, (name, array) in enumerate(state.items()):
            if array.ndim == 2:
                kind = kinds[name] = Kind[next(turns)]
                is_float = kind in (Kind.F16, Kind.BF16)
                blocks = gguf.quantize(array, kind) if is_float else random_blocks(kind, *array.shape, seed)
                stored[name], state[name] = blocks, gguf.dequantize(blocks, kind)
        return write_gguf(path / "m.gguf", config, stored, kinds), config, state

    return build


def llama2c(version, group=64, **changes):
    def build(path):
        config = CONFIG | changes
        state = random_state(config)
        file = write_llama2c(path / "m.bin", config, state, version, group)
        for name, matrix in in_adjacent_pairs(config, state).items():
            if version == 2 and matrix.ndim == 2:
                rounded = np.multiply(*in_groups(matrix, group)).reshape(matrix.shape)
                order = in_adjacent_pairs(config, {name: np.arange(len(matrix))})[name]
                state[name] = rounded[np.argsort(order)]
        return file, config, state

    return build


def far_in_safetensors(path):
    """Holes in the file put a third of the tensors past 2 GiB, and a third past 4 GiB."""
    state, header, end = random_state(CONFIG), {}, 0
    for index, (name, array) in enumerate(state.items()):
        start = end + 2**31 * (index in (7, 14))
        end = start + array.nbytes
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with (write_folder(path) / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name, array in state.items():
            file.seek(8 + len(text) + header[name]["data_offsets"][0])
            file.write(array.tobytes())
    return path, CONFIG, state


def far_in_gguf(path):
    file, config, state = quantised_gguf("Q8_0", "Q4_K", "F16")(path)
    reader, data = gguf.GGUFReader(file), file.read_bytes()
    with (path / "far.gguf").open("wb") as far:
        far.write(data[: reader.data_offset])
        for index, tensor in enumerate(reader.tensors):
            start = tensor.data_offset + 2**31 * (index // 7)
            far.seek(tensor.field.offset + sum(part.nbytes for part in tensor.field.parts[:-1]))
            far.write(struct.pack("<Q", start - reader.data_offset))
            far.seek(start)
            far.write(tensor.data.tobytes())
    return path / "far.gguf", config, state


def unaligned_safetensors(path):
    path, config, state = folder()(path)
    data = (path / "model.safetensors").read_bytes()
    end = 8 + struct.unpack_from("<Q", data)[0]
    (path / "model.safetensors").write_bytes(struct.pack("<Q", end - 7) + data[8:end] + b" " + data[end:])
    return path, config, state


BUILDERS = {
    "folder": folder(),
    "folder-bf16-tied-shards": folder(ml_dtypes.bfloat16, 3, **TIED),
    "folder-f16-wide-heads-bias": folder(np.float16, head_dim=24, attention_bias=True),
    "folder-linear-rope": folder(**LINEAR),
    "folder-llama3-rope": folder(**SCALED),
    "folder-rope-parameters": folder(rope_parameters=LLAMA3 | {"rope_theta": 500}, head_dim=16),
    "folder-qwen2": folder(**QWEN2),
    "folder-qwen3": folder(**QWEN3, **TIED),
    "folder-saved-by-transformers": saved_by_transformers,
    "folder-unaligned": unaligned_safetensors,
    "folder-past-4-GiB": far_in_safetensors,
    "gguf": plain_gguf(),
    "gguf-split-tied": plain_gguf(parts=8, **TIED),
    "gguf-wide-heads-bias": plain_gguf(head_dim=24, attention_bias=True),
    "gguf-linear-rope": plain_gguf(
        {"llama.rope.scaling.type": "linear", "llama.rope.scaling.factor": 4.0}, **LINEAR
    ),
    "gguf-llama3-rope": plain_gguf(**SCALED),
    "folder-mistral": folder(model_type="mistral", sliding_window=None, head_dim=16, rope_theta=1e6),
    "gguf-qwen2": plain_gguf(**QWEN2),
    "gguf-qwen3-quantised": quantised_gguf("Q4_K", "Q8_0", "Q6_K", **QWEN3 | {"head_dim": 32}),
    "gguf-simple-blocks": quantised_gguf("Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL", "F16", "BF16"),
    "gguf-super-blocks": quantised_gguf("Q4_K", "Q5_K", "Q6_K", "IQ4_XS"),
    "gguf-past-4-GiB": far_in_gguf,
    "v0-tied": llama2c(0, **TIED),
    "v0-untied": llama2c(0),
    "v1": llama2c(1),
    "v2-tied": llama2c(2, 32, **TIED),
    "v2-groups-span-rows-1376": llama2c(2, intermediate_size=1376),
    "v2-groups-span-rows-172": llama2c(2, intermediate_size=172),
    "v2-groups-of-16": llama2c(2, 16),
}


@pytest.fixture(scope="module", params=BUILDERS)
def case(request, tmp_path_factory):
    """A checkpoint's path, and the logits that it should give."""
    if "GiB" in request.param and sys.platform == "win32":
        pytest.skip("a hole in a file takes real space on Windows")
    path, config, state = BUILDERS[request.param](tmp_path_factory.mktemp("model"))
    return str(path), transformers_logits(config, state)


def test_the_reference_pass_gives_transformers_logits(case):
    path, expected = case
    assert_close(expected, reference_logits(open_model(path).weights, TOKENS), exact=True)


@pytest.mark.parametrize("spec", EVERY_BACKEND)
def test_every_backend_gives_transformers_logits(case, spec):
    path, expected = case
    weights = open_model(path).weights
    with loaded(spec, weights, 32) as backend:
        assert_close(expected, backend.logits(TOKENS), spec.dequantises or is_f32(weights))


def test_any_range_of_rows_reads_as_it_does_in_the_whole_matrix(case):
    for tensor in open_model(case[0]).weights.matrices():
        whole = np.array(tensor.floats())
        for start, stop in [(0, 1), (3, 4), (5, 14), (tensor.rows - 3, tensor.rows)]:
            np.testing.assert_array_equal(tensor.floats(start, stop), whole[start:stop])
