"""What is kept of a Hub repo, and what is trusted."""

import shutil

import huggingface_hub
import pytest
from huggingface_hub import constants

import convert
from convert.errors import ConvertError
from convert.files.digests import Digests
from convert.sources import hub_cache
from convert.sources.hub import HubRepo
from tests.support.commands import contents, python
from tests.support.hub import MASK, REPO, Fault

SOURCE = f"source={REPO}"
TEMPLATE = "additional_chat_templates/tool.jinja"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache" / "models--someone--tiny"


def fill_cache(hub):
    for name in hub.files:
        huggingface_hub.hf_hub_download(REPO, name)
    hub.requests.clear()


def assert_clean(tmp_path):
    (tmp_path / "cache").mkdir(exist_ok=True)
    assert not huggingface_hub.scan_cache_dir(tmp_path / "cache").warnings
    assert {path.name for path in tmp_path.glob("cache/models--*/*")} <= {"blobs", "refs", "snapshots"}
    assert not any(MASK.encode() in content for content in contents(tmp_path).values())


def test_a_gated_repo_works_after_logging_in(hub, refused, tmp_path):
    hub.locked = True
    assert "is gated" in refused(SOURCE)
    assert_clean(tmp_path)
    hub.locked = False
    assert [convert.run(source=REPO, force=True).status for _ in range(2)] == ["built", "built"]
    assert hub.downloads().count("model.safetensors") == 1
    assert_clean(tmp_path)


@pytest.mark.parametrize("state", ["logged in", "logged out", "offline"])
def test_a_cache_that_is_already_full_costs_no_weights(hub, folder, tmp_path, monkeypatch, state):
    fill_cache(hub)
    blobs = contents(folder / "blobs")
    hub.locked = state == "logged out"
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", state == "offline")
    assert convert.run(source=REPO).status == "built"
    assert contents(folder / "blobs") == blobs
    assert not hub.downloads()
    assert_clean(tmp_path)


def test_rotten_weights_are_caught_even_while_hashes_are_masked(hub, folder, refused):
    fill_cache(hub)
    (folder / "blobs" / hub.etag("model.safetensors")).write_bytes(hub.files["model.safetensors"][:-1] + b"!")
    hub.locked = True
    assert "is corrupt" in refused(SOURCE)


def test_a_read_only_cache_is_read_in_place(hub, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    fill_cache(hub)
    monkeypatch.setattr(hub_cache, "replace_file", refuse)
    repo = HubRepo(REPO, hub.commit)
    repo.check(repo.sizes, Digests())
    assert repo.sizes.keys() == hub.files.keys()


@pytest.mark.parametrize("damage", ["{", "[1]", '{"config.json": 1}'])
def test_a_damaged_listing_is_asked_for_again(hub, tmp_path, damage):
    sizes = HubRepo(REPO, None).sizes
    next(tmp_path.glob("assets/**/*.json")).write_text(damage)
    assert HubRepo(REPO, None).sizes == sizes


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_a_repo_on_sha256_is_checked(hub, refused, tmp_path, name):
    hub.git_algorithm = "sha256"
    hub.faults.append(Fault(rf"^GET \S*/{name}$", body="corrupt", times=1))
    assert f"{name} of {REPO} is corrupt" in refused(SOURCE, "verify=false")
    assert convert.run(source=REPO).status == "built"
    assert_clean(tmp_path)


def test_large_weights_on_sha256_are_checked(hub, refused, monkeypatch):
    hub.git_algorithm = "sha256"
    monkeypatch.setattr("convert.sources.hub.LARGEST_IN_GIT", len(hub.files["model.safetensors"]) - 1)
    hub.faults.append(Fault(r"^GET \S*/model.safetensors$", body="corrupt", times=1))
    assert "is corrupt" in refused(SOURCE, "verify=false")
    assert convert.run(source=REPO).status == "built"


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_a_warm_pinned_run_needs_no_client(hub, algorithm):
    hub.git_algorithm = algorithm
    convert.run(source=REPO, revision=hub.commit)
    hub.requests.clear()
    caches = {"HF_HUB_CACHE": constants.HF_HUB_CACHE, "HF_ASSETS_CACHE": constants.HF_ASSETS_CACHE}
    arguments = ("-X", "importtime", "-m", "convert", SOURCE, f"revision='{hub.commit}'")
    done = python(*arguments, env=caches | {"HF_ENDPOINT": hub.url})
    assert done.returncode == 0
    assert not {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()} & {"httpx2", "torch"}
    assert not hub.requests


@pytest.mark.parametrize("subfolder", ["", "chat/"])
def test_additional_chat_templates_are_files_of_the_repo(hub, monkeypatch, subfolder):
    files = {TEMPLATE: b"a template", "tool.jinja": b"its namesake", "model.bin": b"weights"}
    others = {"onnx/tool.jinja": b"other", "additional_chat_templates/old/tool.jinja": b"other"}
    hub.files = {subfolder + name: content for name, content in (files | others).items()}
    repo = HubRepo(REPO, None, subfolder)
    assert repo.sizes == {name: len(content) for name, content in files.items()}
    assert repo.absent(files) == list(files)
    assert {name: repo.fetch(name).read_bytes() for name in files} == files
    repo.check(files, Digests())
    assert not repo.absent(files)

    shutil.rmtree(constants.HF_ASSETS_CACHE)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert HubRepo(REPO, None, subfolder).sizes == repo.sizes

    repo.fetch(TEMPLATE).write_bytes(b"rot")
    with pytest.raises(ConvertError, match=f"{TEMPLATE} of .* is corrupt"):
        repo.check(files, Digests())
    assert repo.absent(files) == [TEMPLATE]
