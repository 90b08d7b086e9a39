import hashlib
import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from huggingface_hub import constants

from llamascope.core.checkpoints import catalogue
from llamascope.core.checkpoints.catalogue import CATALOGUE, DEFAULT_MODEL, Entry
from llamascope.core.checkpoints.downloads import Remote, use_mirror
from llamascope.core.checkpoints.library import describe, discover
from llamascope.core.checkpoints.opening import open_model
from llamascope.core.errors import Cancelled, UserError
from support.checkpoints import CONFIG, write_folder, write_gguf, write_llama2c
from support.hub import REVISION

LARGE = CONFIG | {"intermediate_size": 2048}  # 3.5 MB, so the header is read without the whole file


@pytest.fixture(autouse=True)
def repositories(hub, tmp_path):
    write_gguf(tmp_path / "gguf/tiny-Q8_0.gguf", LARGE)
    write_gguf(tmp_path / "gguf/F16/tiny-F16.gguf", split_max_tensors=8)
    hub.publish("owner/tiny-GGUF", tmp_path / "gguf")
    (write_folder(tmp_path / "folder", shards=2) / "pytorch_model.bin").write_bytes(b"unwanted")
    hub.publish("owner/tiny", tmp_path / "folder")


def downloaded(tmp_path):
    return {path.name: path.read_bytes() for path in (tmp_path / "cache").rglob("[!.]*") if path.is_file()}


def cancel_past(limit):
    def progress(_, fraction):
        if (fraction or 0) > limit:
            raise Cancelled

    return progress


def test_a_folder_is_downloaded_once_and_then_opens_without_the_network(hub, tmp_path):
    fractions = []
    model = open_model("owner/tiny", progress=lambda _, fraction: fractions.append(fraction))
    fractions = [fraction for fraction in fractions if fraction is not None]
    assert (model.name, fractions[-1], fractions) == ("tiny", 1, sorted(fractions))
    assert downloaded(tmp_path) | {"pytorch_model.bin": b"unwanted"} == hub.repositories["owner/tiny"]
    assert "pytorch_model.bin" not in downloaded(tmp_path)
    hub.requests.clear()
    for reference in ("owner/tiny", "owner/tiny:config.json", "https://huggingface.co/owner/tiny/tree/main"):
        assert open_model(reference).source == model.source
    assert describe("owner/tiny").downloaded
    assert not hub.requests


@pytest.mark.parametrize(
    ("reference", "files"),
    [
        ("owner/tiny-GGUF:tiny-Q8_0.gguf", 1),
        ("hf.co/owner/tiny-GGUF:q8_0", 1),
        ("https://huggingface.co/owner/tiny-GGUF/resolve/main/tiny-Q8_0.gguf?download=true", 1),
        ("owner/tiny-GGUF:F16", 3),
    ],
)
def test_a_gguf_is_chosen_by_file_or_by_quantisation(hub, tmp_path, reference, files):
    source = open_model(reference).source
    assert len(downloaded(tmp_path)) == files
    hub.requests.clear()
    assert (open_model(reference).source, hub.requests) == (source, [])


def test_a_copy_in_the_hugging_face_cache_is_used_only_when_it_is_complete(hub, tmp_path):
    snapshot = write_folder(
        tmp_path / "home/.cache/huggingface/hub/models--owner--tiny/snapshots/abc", shards=2
    )
    assert (open_model("owner/tiny").source, hub.requests) == (str(snapshot), [])
    (snapshot / "model-00001-of-00002.safetensors").unlink()
    assert open_model("owner/tiny").source.startswith(str(tmp_path / "cache"))


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_cancelled_download_leaves_no_model_and_resumes(hub, tmp_path, honours_ranges):
    hub.honours_ranges = honours_ranges
    with pytest.raises(Cancelled):
        open_model("owner/tiny-GGUF:Q8_0", progress=cancel_past(0.5))
    assert not downloaded(tmp_path)
    assert not [listing for listing in discover() if listing.origin == "Downloads"]
    open_model("owner/tiny-GGUF:Q8_0")
    whole = hub.repositories["owner/tiny-GGUF"]["tiny-Q8_0.gguf"]
    assert int(re.search(r"\d+", hub.requests[-1][1]["Range"])[0]) > len(whole) / 2
    assert downloaded(tmp_path) == {"tiny-Q8_0.gguf": whole}


def test_a_folder_cut_off_between_two_files_does_not_look_whole(tmp_path):
    with pytest.raises(Cancelled):
        open_model("owner/tiny", progress=cancel_past(0.9))
    assert "tokenizer.json" in downloaded(tmp_path)
    assert not describe("owner/tiny").downloaded


@pytest.mark.parametrize("stall_at", [0, 1_500_000])
def test_a_silent_server_does_not_hold_up_a_cancel(hub, stall_at):
    hub.stall_at, calls = stall_at, itertools.count()

    def progress(*_):
        if hub.stalled.is_set() and next(calls) > stall_at >> 16:  # the chunks on their way have all come
            raise Cancelled

    with pytest.raises(Cancelled):
        open_model("owner/tiny-GGUF:Q8_0", progress=progress)


def test_a_broken_connection_is_picked_up_where_it_broke(hub, tmp_path):
    hub.cut_at = 1_100_000
    open_model("owner/tiny-GGUF:Q8_0")
    assert downloaded(tmp_path) == {"tiny-Q8_0.gguf": hub.repositories["owner/tiny-GGUF"]["tiny-Q8_0.gguf"]}


@pytest.mark.parametrize("victim", ["model-00001-of-00002.safetensors", "tokenizer.json"])
def test_a_file_with_the_wrong_hash_is_deleted_and_a_second_try_works(hub, tmp_path, victim):
    hub.alter = lambda name, data: data[:-1] + b"?" if name == victim else data
    with pytest.raises(UserError, match=f"{victim} arrived with the wrong hash"):
        open_model("owner/tiny")
    assert victim not in downloaded(tmp_path)
    hub.alter = lambda name, data: data
    assert open_model("owner/tiny").config.vocab == 400


def test_two_downloads_of_one_file_do_not_mix(hub, tmp_path):
    together = threading.Barrier(2)

    def fetch(_):
        together.wait()
        return open_model("owner/tiny-GGUF:Q8_0").source

    with ThreadPoolExecutor(2) as pool:
        assert len(set(pool.map(fetch, range(2)))) == 1
    assert downloaded(tmp_path) == {"tiny-Q8_0.gguf": hub.repositories["owner/tiny-GGUF"]["tiny-Q8_0.gguf"]}


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("owner/nothing", "owner/nothing was not found"),
        ("owner/tiny-GGUF:Q2_K", r"has no file Q2_K\. Name one of: .*tiny-Q8_0\.gguf"),
        ("owner/tiny-GGUF", "holds several models"),
    ],
)
def test_what_is_missing_is_named(reference, message):
    with pytest.raises(UserError, match=message):
        open_model(reference)


def test_a_model_that_cannot_run_is_not_downloaded(hub, tmp_path):
    hub.publish("owner/gpt2", write_folder(tmp_path / "gpt2", CONFIG | {"model_type": "gpt2"}))
    with pytest.raises(UserError, match="architecture 'gpt2'"):
        open_model("owner/gpt2")
    assert not downloaded(tmp_path)


def test_a_gated_model_needs_a_token_which_no_other_server_sees(hub, make_hub, monkeypatch):
    hub.token, hub.redirect = "made-up-token", make_hub()
    hub.redirect.repositories = hub.repositories
    with pytest.raises(UserError, match=r"owner/tiny is gated.*HF_TOKEN"):
        open_model("owner/tiny")
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert open_model("owner/tiny").name == "tiny"
    assert {headers.get("Authorization") for _, headers in hub.redirect.requests} == {None}


def test_being_offline_has_its_own_message(hub, monkeypatch):
    hub.cut_at = 0
    with pytest.raises(UserError, match=r"Could not reach 127\.0\.0\.1.*offline"):
        open_model("owner/tiny")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="HF_HUB_OFFLINE"):
        open_model("owner/tiny")


@pytest.mark.parametrize("page", [b"<html>Sign in to the Wi-Fi</html>", b"[]", b'{"sha": "../../x"}'])
def test_a_server_that_is_not_a_hub_is_called_that(hub, page):
    hub.page = page
    with pytest.raises(UserError, match="does not answer as the Hugging Face Hub does"):
        open_model("owner/tiny")


def test_a_listing_cannot_write_outside_the_cache(hub):
    hub.repositories["owner/sly"] = {"../../m.gguf": hub.repositories["owner/tiny-GGUF"]["tiny-Q8_0.gguf"]}
    with pytest.raises(UserError, match=r"has no config\.json, GGUF file"):
        open_model("owner/sly")


def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "cache").write_text("a file in the way")
    with pytest.raises(UserError, match=r"Could not write .*LLAMASCOPE_CACHE"):
        open_model("owner/tiny")


def test_a_mirror_replaces_the_endpoint_until_it_is_cleared(hub, make_hub):
    mirror = make_hub()
    mirror.repositories = {"owner/tiny": hub.repositories["owner/tiny"]}
    use_mirror(f" {mirror.url}/ ")
    assert (open_model("owner/tiny").name, hub.requests) == ("tiny", [])
    with pytest.raises(UserError, match="not a web address"):
        use_mirror("mirror")
    use_mirror(None)
    assert open_model("owner/tiny-GGUF:Q8_0").name.startswith("tiny-Q8_0")


def test_a_catalogue_entry_brings_its_tokenizer_from_elsewhere(hub, make_hub, tmp_path, monkeypatch):
    other, source = make_hub(), write_llama2c(tmp_path / "stories/stories.bin").parent
    for server in (hub, other):
        server.publish("owner/stories", source)

    def pinned(name, elsewhere=None):
        data = (source / name).read_bytes()
        digest = hashlib.sha256(data).hexdigest()
        return Remote("owner/stories", REVISION, name, len(data), digest, elsewhere=elsewhere)

    files = (
        pinned("tokenizer.bin", f"{other.url}/owner/stories/raw/main/tokenizer.bin"),
        pinned("stories.bin"),
    )
    entry = Entry("stories1M", "", "owner/stories", files, "stories.bin", "llama2.c v0", "f32", "15M")
    monkeypatch.setattr(catalogue, "CATALOGUE", (entry,))
    monkeypatch.setenv("HF_TOKEN", "made-up-token")
    assert not entry.is_downloaded()
    for _ in range(2):
        assert open_model("Stories1M").tokenizer.size == 400
    assert entry.is_downloaded()
    assert [headers.get("Authorization") for _, headers in other.requests] == [None]
    assert len(hub.requests) == 1


def test_the_catalogue_pins_every_file_and_its_sizes_agree_with_its_shapes():
    assert [entry.name for entry in CATALOGUE] == [DEFAULT_MODEL, "stories15M", "stories42M", "stories110M"]
    for entry in CATALOGUE:
        assert all(re.fullmatch("[0-9a-f]{64}", file.sha256) for file in entry.files)
        assert any(file.name.startswith("tokenizer.") for file in entry.files)
        assert 1 < entry.download_bytes / describe(entry.name).weight_bytes < 1.01
