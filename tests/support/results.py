"""Records with figures chosen by a test, and llama-bench's output as its source prints it."""

import json

from llamascope.core.results.records import Record


def record(samples=(99, 100, 101), **fields):
    what = {
        "model": "15M",
        "model_filename": "shape:15M",
        "backend": "cpu",
        "precision": "f32",
        "n_threads": 1,
    }
    test = {"n_gen": 0 if "n_prompt" in fields else 128, "model_n_params": 15_000_000}
    where = {"cpu_info": "A processor, 4 cores", "test_time": "2026-01-02T03:04:05Z"}
    blank = Record(**what | test | where | fields)
    return blank.with_samples([float(one) for one in samples]) if samples is not None else blank


def llama_bench_row(n_prompt, n_gen, avg_ts, **fields):
    return {
        "build_commit": "f5e6915",
        "build_number": 9301,
        "cpu_info": "AMD Ryzen™ 9, 16-Core",
        "gpu_info": "NVIDIA GeForce RTX 4090",
        "backends": "CUDA",
        "model_filename": "C:\\models\\café.gguf",
        "model_type": "llama 7B Q4_K - Medium",
        "model_size": 4080263168,
        "model_n_params": 6738415616,
        "n_batch": 2048,
        "n_threads": 8,
        "n_gpu_layers": -1,
        "no_kv_offload": False,
        "tensor_split": "0.00",
        "n_prompt": n_prompt,
        "n_gen": n_gen,
        "n_depth": 0,
        "test_time": "2026-03-04T05:06:07Z",
        "avg_ns": round(1e9 * (n_prompt + n_gen) / avg_ts),
        "avg_ts": avg_ts,
        "stddev_ts": 2.543992,
    } | fields


LLAMA_BENCH_ROWS = [llama_bench_row(512, 0, 11238.114684), llama_bench_row(0, 128, 174.278569)]


def llama_bench_text(form, rows=LLAMA_BENCH_ROWS):
    if form == "csv":
        values = ([int(one) if isinstance(one, bool) else one for one in row.values()] for row in rows)
        lines = [",".join(rows[0]), *(",".join(f'"{one}"' for one in row) for row in values)]
        return "\n".join(lines) + "\n"
    sampled = [row | {"samples_ts": [row["avg_ts"] - 1, row["avg_ts"] + 1]} for row in rows]
    return (
        json.dumps(sampled, indent=2)
        if form == "json"
        else "".join(f"{json.dumps(row)}\n" for row in sampled)
    )
