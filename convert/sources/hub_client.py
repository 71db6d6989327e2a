"""Requests to the Hub, retried within a bound."""

import time
from collections.abc import Callable
from typing import Any

import httpx2
from huggingface_hub import HfApi, RepoFile, constants, errors, hf_hub_download
from tqdm import tqdm

from convert.files.disk import Json
from convert.sources.hub_faults import explained, is_fault, is_transient, may_pass

WAITS = (0.5, 2.0, 5.0)
TIMEOUT = 30
LONGEST_TIMEOUT = 24 * 3600


def limit_timeouts() -> None:
    """Shorten to a day any timeout that stands for "never", since httpx2 2.19 fails on one of several weeks."""
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_TIMEOUT)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, LONGEST_TIMEOUT)


def resolve(repo_id: str, revision: str) -> str:
    """Return the commit that a branch or a tag names."""
    info = _request(repo_id, lambda: HfApi().model_info(repo_id, revision=revision, timeout=TIMEOUT))
    return str(info.sha)


def list_files(repo_id: str, commit: str) -> Json:
    """Return the size and hash of each file of a commit, by its path."""

    def files() -> Json:
        tree = HfApi().list_repo_tree(repo_id, revision=commit, recursive=True)
        return {
            file.path: {"size": file.size, "hash": file.lfs.sha256 if file.lfs else file.blob_id}
            for file in tree
            if isinstance(file, RepoFile)
        }

    resolve(repo_id, commit)  # Fails quickly offline, where the listing would back off for half a minute.
    return _request(repo_id, files, backs_off=True)


def header(repo_id: str, commit: str, path: str) -> dict[str, tuple[str, list[int]]]:
    parse = HfApi().parse_safetensors_file_metadata
    metadata = _request(f"{path} of {repo_id}", lambda: parse(repo_id, path, revision=commit, timeout=TIMEOUT))
    return {name: (tensor.dtype, tensor.shape) for name, tensor in metadata.tensors.items()}


def download(repo_id: str, commit: str, path: str, size: int, advance: Callable[[int], None]) -> None:
    """Download a file into the cache, and call `advance` with the count of each batch of new bytes."""
    counted = 0

    def reach(position: int) -> None:
        """Report the bytes beyond the furthest position so far. Each retry has a bar of its own, and Xet has two."""
        nonlocal counted
        new = min(position, size) - counted
        if new > 0:
            counted += new
            advance(new)

    class Forwarded(tqdm):
        def __init__(self, *_: Any, initial: int = 0, **__: Any) -> None:
            super().__init__(disable=True, initial=initial)

        def update(self, n: int = 1) -> None:
            self.n += n
            reach(self.n)

    _request(f"{path} of {repo_id}", lambda: hf_hub_download(repo_id, path, revision=commit, tqdm_class=Forwarded))
    reach(size)  # A blob that another commit shares is only linked.


def _request[T](subject: str, call: Callable[[], T], backs_off: bool = False) -> T:
    """Return the call's result, and retry it after a passing fault. `backs_off` says that it retries by itself."""
    limit_timeouts()
    waits = list(WAITS)
    while True:
        try:
            return call()
        except (OSError, ValueError, RuntimeError, httpx2.HTTPError, errors.SafetensorsParsingError) as error:
            if not is_fault(error):
                raise
            # hf_hub_download wraps the fault of its HEAD request, which it has already retried.
            head_failed = isinstance(error, errors.LocalEntryNotFoundError)
            cause: BaseException = error
            if head_failed and error.__cause__:
                cause = error.__cause__
            was_retried = (backs_off or head_failed) and is_transient(cause)
            if was_retried or not waits or not may_pass(cause):
                raise explained(subject, cause) from error
        time.sleep(waits.pop(0))
