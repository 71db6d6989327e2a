"""The real client against a stand-in Hub."""

import hashlib
import shutil
from collections import namedtuple
from pathlib import Path

import huggingface_hub
import pytest
import torch

import convert
from convert.sources.locate import locate
from tests.support.commands import contents
from tests.support.hub import GATED, REPO, Fault
from tests.support.models import as_bin, edit_json, edit_tensors, read_json

SOURCE = f"source={REPO}"
WEIGHTS = r"^GET \S*model.safetensors$"


def go_offline(hub):
    hub.shutdown()
    hub.server_close()


def test_only_the_needed_files_are_fetched_and_recorded(hub):
    hub.files |= {"pytorch_model.bin": b"old", "onnx/model.safetensors": b"other", "tf_model.h5": b"other"}
    folder = convert.run(source=REPO).folder
    needed = ["README.md", "config.json", "generation_config.json", "model.safetensors", "tokenizer.json"]
    assert sorted(hub.downloads()) == needed
    recorded = read_json(folder / "manifest.json")["source"]
    assert (recorded["repo"], recorded["commit"]) == (REPO, hub.commit)
    assert {n: f["sha256"] for n, f in recorded["files"].items()} == {
        name: hashlib.sha256(hub.files[name]).hexdigest() for name in needed
    }
    card = huggingface_hub.ModelCard.load(folder / "README.md").data
    assert (card.license, card.base_model) == ("mit", REPO)
    assert not any(b"hf_xxx" in content for content in contents(folder).values())


@pytest.mark.parametrize("request_kind", ["/api/", "HEAD", WEIGHTS])
@pytest.mark.parametrize(
    ("status", "headers", "words"),
    [
        (401, {}, "hf auth login"),
        (401, GATED, "is gated"),
        (403, GATED, "Accept its terms"),
        (403, {}, "refused access"),
        (404, {}, "not found"),
        (429, {}, "rate limit"),
        (503, {}, "kept answering 503"),
    ],
)
def test_each_lasting_fault_has_its_message(hub, refused, request_kind, status, headers, words):
    hub.faults.append(Fault(request_kind, status, headers))
    message = refused(SOURCE)
    assert words in message
    assert "hf_xxx" not in message
    assert len(hub.requests) < 50


@pytest.mark.parametrize("request_kind", ["/revision/", "/tree/", "HEAD", " range", WEIGHTS])
@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_passing_fault_is_retried(hub, request_kind, status):
    hub.faults.append(Fault(request_kind, status, times=2))
    assert convert.run(source=REPO).status == "built"
    assert hub.faults[0].times == 0


def test_dropped_connections_are_retried_within_a_bound(hub, refused):
    hub.faults.append(Fault(WEIGHTS, body="dropped"))
    assert "kept dropping" in refused(SOURCE)
    assert len(hub.requests) < 60
    hub.faults[0].times = 8
    assert convert.run(source=REPO).status == "built"


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_corrupt_body_of_the_right_size_is_caught_and_evicted(hub, refused, name):
    hub.faults.append(Fault(rf"^GET \S*/{name}$", body="corrupt", times=1))
    assert f"{name} of {REPO} is corrupt" in refused(SOURCE, "verify=false")
    assert convert.run(source=REPO).status == "built"


def test_a_cache_that_rotted_is_named_as_the_cause(hub, refused, tmp_path):
    convert.run(source=REPO)
    next((tmp_path / "cache").rglob("model.safetensors")).write_bytes(b"rot")
    assert "is corrupt" in refused(SOURCE, "force=true")


def test_a_killed_download_is_cleared(hub):
    blob = locate(REPO).cache / "blobs" / hashlib.sha256(hub.files["model.safetensors"]).hexdigest()
    blob.parent.mkdir(parents=True)
    blob.with_suffix(".0a1b2c3d.incomplete").write_bytes(b"half")
    convert.run(source=REPO)
    assert list(blob.parent.glob(f"{blob.name}*")) == [blob]


def test_no_such_repo_or_revision(hub, refused):
    assert "No such repo" in refused("source=someone/else")
    assert "no such revision" in refused(SOURCE, "revision=v9")
    assert "no such revision" in refused(SOURCE, f"revision={'0' * 40}")


def test_offline_with_nothing_cached(hub, refused):
    go_offline(hub)
    assert "offline" in refused(SOURCE)


@pytest.mark.parametrize("pinned", [True, False])
def test_after_one_online_run_it_works_offline(hub, pinned):
    settings = {"source": REPO, "revision": hub.commit if pinned else None}
    first = contents(convert.run(**settings).folder)
    go_offline(hub)
    assert convert.run(**settings).status == "up to date"
    shutil.rmtree("artifacts")
    assert contents(convert.run(**settings).folder) == first


def test_a_cache_filled_by_another_program_works_offline_and_is_completed_online(hub, monkeypatch):
    for name in ("config.json", "model.safetensors"):
        huggingface_hub.hf_hub_download(REPO, name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert convert.run(source=REPO).sample is None
    assert convert.run(source=REPO).status == "up to date"
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    assert convert.run(source=REPO).sample


def test_a_branch_stays_at_its_last_whole_download_for_offline_use(hub):
    for _ in range(2):
        convert.run(source=REPO)
        hub.files["README.md"] += b"news"
    convert.run(source=REPO, dry_run=True)
    go_offline(hub)
    assert convert.run(source=REPO).status == "up to date"


def test_a_pinned_source_costs_no_request_once_cached(hub):
    convert.run(source=REPO, revision=hub.commit)
    hub.requests.clear()
    assert convert.run(source=REPO, revision=hub.commit).status == "up to date"
    assert convert.run(source=REPO, revision=hub.commit, dtype="bf16").status == "built"
    assert not hub.requests


def test_a_branch_that_moved_rebuilds(hub):
    convert.run(source=REPO)
    hub.files["README.md"] += b"news"
    assert convert.run(source=REPO).status == "built"


def test_a_dry_run_reads_only_headers(hub, capsys):
    result = convert.run(source=REPO, dry_run=True)
    plan = " ".join(capsys.readouterr().err.split())
    assert "h.0.attn.c_attn.weight [24, 72] -> transpose split trf_blocks.0.att.W_query.weight [24, 24]" in plan
    assert "Download: " in plan
    assert "trf_blocks.0.ff.layers.2.weight" in plan
    assert "model.safetensors" not in hub.downloads()
    assert not list(Path().iterdir())
    written = (convert.run(source=REPO).folder / "model.pth").stat().st_size
    assert 0.85 * written < result.size < written


@pytest.mark.parametrize("cause", ["config", "header", "bin", "device", "space"])
def test_refusals_come_before_the_download(hub, source, model, refused, monkeypatch, cause):
    if cause == "bin":
        as_bin(source, model.state_dict())
    if cause in ("config", "bin"):
        edit_json(source / "config.json", activation_function="relu")
    if cause == "header":
        edit_tensors(source, lambda tensors: tensors | {"stray": torch.ones(1)})
    if cause == "space":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(150_000))
    hub.files = contents(source)
    words = {"header": "extra: stray", "device": "not available", "space": "Not enough disk"}.get(cause, "relu")
    assert words in refused(SOURCE, "device=cuda:99" if cause == "device" else "device=cpu")
    assert not set(hub.downloads()) & {"model.safetensors", "pytorch_model.bin"}


def test_a_bin_in_a_subfolder_by_url(hub, source, model):
    as_bin(source, model.state_dict())
    hub.files = {f"step 500/{name}".replace(" ", "-"): content for name, content in contents(source).items()}
    url = f"https://huggingface.co/{REPO}/tree/main/step-500"
    assert convert.run(source=url, dry_run=True).status == "planned"
    assert convert.run(source=url).sample == convert.run(source=source).sample


@pytest.mark.parametrize(
    ("typed", "address"),
    [
        ("a/b/", "a/b@main"),
        ("huggingface.co/a/b", "a/b@main"),
        ("https://me:secret@hf.co/a/b.git?library=transformers#top", "a/b@main"),
        ("https://huggingface.co/gpt2/tree/main", "gpt2@main"),
        ("https://huggingface.co/a/b/tree/refs%2Fpr%2F1", "a/b@refs/pr/1"),
        ("https://huggingface.co/a/b/blob/v1/config.json", "a/b@v1"),
        ("https://huggingface.co/a/b/resolve/main/c/model.bin?download=true", "a/b/c/model.bin@main"),
    ],
)
def test_pasted_addresses(typed, address):
    assert locate(typed).address == address


@pytest.mark.parametrize(
    "name", ["a.gguf", "b.safetensors.index.json", "tokenizer.json", "tokenizer-v2.json", "spiece.model"]
)
def test_the_url_of_a_file_names_that_file(name):
    repo = locate(f"https://huggingface.co/a/b/blob/main/c/{name}")
    assert (repo.chosen, repo.address) == (name, f"a/b/c/{name}@main")


@pytest.mark.parametrize("path", ["runs/x.gguf", "t/tokenizer.json", "t/tokenizer.model", "model.bin.index.json"])
def test_a_missing_file_is_not_taken_for_a_repo(hub, refused, path):
    assert "No such file" in refused(f"source={path}")
    assert not hub.requests


def test_a_url_is_shown_without_its_secrets(refused):
    message = refused("source=https://me:secret@models.invalid/a?token=secret")
    assert "models.invalid/a" in message
    assert "secret" not in message


@pytest.mark.parametrize("setting", ["target=gguf", "sample.chat=true", "chat_template=alpaca"])
def test_a_dry_run_refuses_what_the_real_run_refuses(hub, refused, setting):
    del hub.files["tokenizer.json"]
    assert refused(SOURCE, setting, "dry_run=true") == refused(SOURCE, setting)


@pytest.mark.parametrize("name", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
def test_a_timeout_that_stands_for_never(name, hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, name, 1_500_000_000)
    assert convert.run(source=REPO).status == "built"
