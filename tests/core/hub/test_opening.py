"""References as people give them, and files that are not what they should be."""

import os
import pickle
import struct
import sys
import zipfile
from pathlib import Path

import pytest

from llamascope.core.hub.opening import open_model
from llamascope.core.system.errors import UserError
from support.checkpoints import write_folder, write_gguf, write_llama2c

WEIGHTS = {
    "gguf": lambda path: write_gguf(path / "m.gguf"),
    "safetensors": lambda path: write_folder(path) / "model.safetensors",
    "v0": lambda path: write_llama2c(path / "m.bin"),
    "v2": lambda path: write_llama2c(path / "m.bin", version=2),
}
every_format = pytest.mark.parametrize("write", WEIGHTS.values(), ids=WEIGHTS)


@pytest.mark.parametrize(
    "typed",
    [
        lambda path: f'"{path}"',
        lambda path: f"'{path}' ",
        lambda path: f"“{path}”\n",
        lambda path: path.as_uri(),
        lambda path: os.path.relpath(path),
        lambda path: f"~/{path.parent.name}/{path.name}",
        lambda path: str(path).replace("\\", "/").replace(" ", "\\ "),
        lambda path: f"{path.parent}{os.sep}",
    ],
)
def test_a_path_opens_however_it_was_pasted(tmp_path, monkeypatch, typed):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    path = write_gguf(tmp_path / "mes modèles [1]" / "l'été 100%.GGUF")
    model = open_model(typed(path))
    assert (model.source, model.name) == (str(path), "l'été 100% F32")


@pytest.mark.parametrize("picked", ["config.json", "tokenizer.json", "model-00002-of-00002.safetensors"])
def test_a_file_of_a_folder_opens_the_folder(tmp_path, picked):
    model = open_model(str(write_folder(tmp_path / "tiny", shards=2) / picked))
    assert (model.source, model.name) == (str(tmp_path / "tiny"), "tiny")


def test_a_shape_opens_in_any_case():
    assert open_model(" Shape:15m ").source == "shape:15M"


@pytest.mark.parametrize(
    "typed", ["", " ", "stories16M", "models/typo.gguf", "here/typo", "a\0b", "x" * 5000, "~no1/x"]
)
def test_a_mistyped_path_is_not_looked_for_on_the_network(tmp_path, monkeypatch, hub, typed):
    monkeypatch.chdir(tmp_path)
    Path("here").mkdir()
    with pytest.raises(UserError, match="There is no file or folder"):
        open_model(typed)
    assert not hub.requests


def test_a_folder_of_several_models_lists_them(tmp_path):
    with pytest.raises(UserError, match=r"has no config\.json, GGUF file"):
        open_model(str(tmp_path))
    for name in ("a.gguf", "b.gguf", "._a.gguf"):
        write_gguf(tmp_path / name)
    with pytest.raises(UserError, match=r"Name one of: a\.gguf, b\.gguf\.$"):
        open_model(str(tmp_path))


@every_format
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda _: b"", "is empty"),
        (lambda data: data[: len(data) // 2], "is cut short"),
        (lambda data: data[:-70], "is cut short"),
        (lambda data: data[:40], "is cut short"),
        (
            lambda _: b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
            "Git LFS pointer",
        ),
        (lambda _: b"\n<!DOCTYPE html>\n<html><body>404</body></html>", "an HTML page"),
        (lambda _: pickle.dumps({"weights": [1.0]}, 2), "pickle"),
        (lambda _: pickle.dumps({"weights": [1.0]}, 5), "pickle"),
    ],
)
def test_what_stands_in_for_the_weights_is_named(tmp_path, write, spoil, message):
    path = write(tmp_path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(UserError, match=f"{path.name} .*{message}"):
        open_model(str(path))


def test_foreign_files_get_one_clear_message(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("data.pkl", b"")
    (tmp_path / "notes.txt").write_text("Shopping: eggs, flour and a llama. " * 9)
    write_llama2c(tmp_path / "m.bin")
    (write_folder(tmp_path / "bare") / "config.json").unlink()
    verdicts = {
        "model.pt": "pickle",
        "notes.txt": "not a model that Llamascope knows",
        "tokenizer.bin": "is a tokenizer",
        "bare/model.safetensors": "no config.json beside it",
    }
    for name, verdict in verdicts.items():
        with pytest.raises(UserError, match=verdict):
            open_model(str(tmp_path / name))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no named pipes among its files")
def test_a_pipe_is_refused_rather_than_waited_on(tmp_path):
    os.mkfifo(tmp_path / "m.gguf")
    with pytest.raises(UserError, match="no file"):
        open_model(str(tmp_path / "m.gguf"))


def test_an_enormous_config_is_refused_unread(tmp_path):
    os.truncate(write_folder(tmp_path) / "config.json", 10**7 + 1)
    with pytest.raises(UserError, match="the limit for it is 10,000,000"):
        open_model(str(tmp_path))


@pytest.mark.parametrize(
    ("kind", "header"),
    [
        ("gguf", struct.pack("<4sIQQ", b"GGUF", 3, 2**60, 0)),
        ("gguf", struct.pack("<4sIQQ", b"GGUF", 3, 0, 2**60)),
        ("gguf", struct.pack("<4sIQQQ", b"GGUF", 3, 0, 1, 2**60)),
        ("gguf", struct.pack("<4sIQQQcIIQ", b"GGUF", 3, 0, 1, 1, b"k", 9, 8, 2**40)),
        ("safetensors", struct.pack("<Q", 2**62)),
    ],
)
def test_an_absurd_count_is_refused_with_its_limit(tmp_path, kind, header):
    path = WEIGHTS[kind](tmp_path)
    path.write_bytes(header + path.read_bytes()[len(header) :])
    with pytest.raises(UserError, match="the limit is"):
        open_model(str(path))
