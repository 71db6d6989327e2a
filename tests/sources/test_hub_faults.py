"""Xet storage and proxies, with the real client and the real hf_xet."""

import shutil

import pytest
from huggingface_hub import constants
from huggingface_hub.utils import _xet

import convert
from convert.errors import ConvertError
from convert.sources import hub_client
from convert.sources.hub import HubRepo
from tests.support.hub import REPO, Fault

WEIGHTS = "model.safetensors"
DOWNLOAD = rf"^GET \S*{WEIGHTS}$"
HUB_REQUESTS = ["/revision/", "/tree/", "HEAD", rf"{WEIGHTS} range", DOWNLOAD]
XET_REQUESTS = ["/xet/token", "/reconstructions/", "/xet/block/"]


@pytest.fixture
def xet(hub, tmp_path, monkeypatch):
    hub.xet = True
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    monkeypatch.setattr(_xet, "XET_CONNECTION_INFO_CACHE", {})
    monkeypatch.setenv("HF_XET_CACHE", str(tmp_path / "xet"))
    monkeypatch.setenv("HF_XET_TELEMETRY_ENABLED", "0")
    monkeypatch.setenv("HF_XET_CLIENT_RETRY_MAX_ATTEMPTS", "1")
    monkeypatch.setenv("HF_XET_CLIENT_RETRY_BASE_DELAY", "1ms")
    return hub


def fetch_weights():
    """Makes each kind of request, and gives the file and the steps of its progress."""
    repo, steps = HubRepo(REPO, None), []
    repo.header(WEIGHTS)
    return repo.fetch(WEIGHTS, steps.append).read_bytes(), steps


def failure(hub):
    with pytest.raises(ConvertError) as caught:
        fetch_weights()
    assert len(hub.requests) < 60
    assert "secret" not in str(caught.value)
    return str(caught.value)


def assert_arrives(hub):
    content, steps = fetch_weights()
    assert content == hub.files[WEIGHTS]
    assert sum(steps) == len(content)
    assert min(steps) > 0


def test_a_conversion_through_xet_catches_a_corrupt_block(xet, refused):
    xet.faults.append(Fault("/xet/block/", body="corrupt", times=1))
    assert "is corrupt" in refused(f"source={REPO}", "verify=false")
    assert convert.run(source=REPO).status == "built"
    assert WEIGHTS not in xet.downloads()


def test_xet_progress_counts_each_byte_once(xet):
    assert_arrives(xet)


def test_progress_counts_each_byte_once_over_retries(hub, monkeypatch):
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1024)
    hub.faults += [Fault(DOWNLOAD, body="dropped", times=1), Fault(rf"{WEIGHTS} range", 503, times=1)]
    steps = []
    HubRepo(REPO, None).fetch(WEIGHTS, steps.append)
    assert [fault.times for fault in hub.faults] == [0, 0]
    assert sum(steps) == len(hub.files[WEIGHTS])
    assert max(steps) == 1024


@pytest.mark.parametrize("request_kind", XET_REQUESTS)
@pytest.mark.parametrize(
    ("status", "words"),
    [
        (401, "hf auth login"),
        (403, "refused access"),
        (404, "not found"),
        (407, "proxy"),
        (429, "rate limit"),
        (503, "kept answering 503"),
    ],
)
def test_each_lasting_xet_fault_has_its_message(xet, request_kind, status, words):
    xet.faults.append(Fault(request_kind, status))
    assert words in failure(xet)


def test_a_xet_connection_that_keeps_dropping(xet):
    xet.faults.append(Fault("/xet/block/", body="dropped"))
    assert "kept dropping" in failure(xet)


@pytest.mark.parametrize("request_kind", XET_REQUESTS)
@pytest.mark.parametrize(("status", "body"), [(429, "whole"), (503, "whole"), (200, "page")])
def test_a_passing_xet_fault_is_retried(xet, request_kind, status, body):
    xet.faults.append(Fault(request_kind, status, body=body, times=3))  # More than hf_xet's own tries.
    assert_arrives(xet)
    assert xet.faults[0].times == 0


@pytest.mark.parametrize("request_kind", XET_REQUESTS)
def test_a_lasting_page_in_place_of_xet(xet, request_kind):
    xet.faults.append(Fault(request_kind, body="page"))
    assert "proxy" in failure(xet)


@pytest.mark.parametrize("request_kind", HUB_REQUESTS)
@pytest.mark.parametrize("status", [200, 401, 403, 404, 407, 502])
def test_a_page_in_place_of_the_hub(hub, request_kind, status):
    hub.faults.append(Fault(request_kind, status, body="page"))
    message = failure(hub)
    assert ("kept answering 502" if status == 502 else "proxy") in message
    assert "html" not in message
    hub.faults[0].times = 2
    shutil.rmtree(constants.HF_ASSETS_CACHE, ignore_errors=True)
    assert_arrives(hub)
    assert hub.faults[0].times == 0


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_behind_a_login_page_the_cache_stands_in(hub, encoding):
    fetch_weights()
    hub.faults.append(Fault("", body="page", encoding=encoding))
    assert HubRepo(REPO, None).fetch(WEIGHTS).read_bytes() == hub.files[WEIGHTS]


@pytest.mark.parametrize("kind", [RuntimeError, ValueError])
def test_a_fault_of_ours_is_not_put_on_the_hub(hub, monkeypatch, kind):
    def broken(*_, **__):
        raise kind("ours")

    monkeypatch.setattr(hub_client, "hf_hub_download", broken)
    with pytest.raises(kind, match="ours"):
        fetch_weights()
