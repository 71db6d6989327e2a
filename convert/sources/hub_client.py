"""Requests to the Hub: retried within a bound, and each fault with its own message."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import httpx2
from huggingface_hub import HfApi, RepoFile, errors, hf_hub_download
from tqdm import tqdm

from convert.errors import ConvertError, first_line
from convert.files.jsonfile import Json
from convert.sources.hub import Unreachable

T = TypeVar("T")
WAITS = (0.5, 2.0, 5.0)
TIMEOUT = 30
LOG_IN = "run `hf auth login` or set HF_TOKEN"


def resolve(repo_id: str, revision: str) -> str:
    return str(_request(repo_id, lambda: HfApi().model_info(repo_id, revision=revision, timeout=TIMEOUT).sha))


def list_files(repo_id: str, commit: str) -> Json:
    def files() -> Json:
        tree = HfApi().list_repo_tree(repo_id, revision=commit, recursive=True)
        return {
            file.path: {"size": file.size, "hash": file.lfs.sha256 if file.lfs else file.blob_id}
            for file in tree
            if isinstance(file, RepoFile)
        }

    resolve(repo_id, commit)  # Fails quickly offline, where the listing would back off for half a minute.
    return _request(repo_id, files, waits=())


def header(repo_id: str, commit: str, path: str) -> dict[str, tuple[str, list[int]]]:
    parse = HfApi().parse_safetensors_file_metadata
    metadata = _request(f"{path} of {repo_id}", lambda: parse(repo_id, path, revision=commit, timeout=TIMEOUT))
    return {name: (tensor.dtype, tensor.shape) for name, tensor in metadata.tensors.items()}


def download(repo_id: str, commit: str, path: str, advance: Callable[[int], None]) -> None:
    class Forwarded(tqdm):
        def __init__(self, *_: Any, **__: Any) -> None:
            super().__init__(disable=True)

        def update(self, n: float | None = 1) -> None:
            advance(int(n or 0))

    _request(f"{path} of {repo_id}", lambda: hf_hub_download(repo_id, path, revision=commit, tqdm_class=Forwarded))


def _request(subject: str, call: Callable[[], T], waits: tuple[float, ...] | None = None) -> T:
    remaining = list(WAITS if waits is None else waits)
    while True:
        try:
            return call()
        except errors.LocalEntryNotFoundError as error:  # The client has done its own retries.
            raise _explained(subject, error.__cause__ or error) from error
        except (OSError, httpx2.HTTPError, errors.SafetensorsParsingError, errors.HFValidationError) as error:
            if not (remaining and _may_pass(error)):
                raise _explained(subject, error) from error
        time.sleep(remaining.pop(0))


def _status(error: BaseException) -> int:
    return error.response.status_code if isinstance(error, errors.HfHubHTTPError) else 0


def _may_pass(error: BaseException) -> bool:
    dropped = isinstance(error, httpx2.RemoteProtocolError | httpx2.ReadError | httpx2.ReadTimeout)
    return dropped or _status(error) == 429 or _status(error) >= 500


def _explained(subject: str, error: BaseException) -> ConvertError:
    status = _status(error)
    if isinstance(error, errors.GatedRepoError):
        return ConvertError(f"{subject} is gated. Accept its terms on its Hub page, then {LOG_IN}.")
    if isinstance(error, errors.RevisionNotFoundError):
        return ConvertError(f"{subject} has no such revision. Give revision= a branch, a tag or a commit.")
    if isinstance(error, errors.RepositoryNotFoundError):
        return ConvertError(
            f"No such repo on the Hub, and no such path here: {subject}.\n"
            f"Check the spelling; if it is private, {LOG_IN}."
        )
    if status == 401:
        return ConvertError(f"The Hub wants a valid login for {subject} (401): {LOG_IN}.")
    if status == 403:
        return ConvertError(
            f"The Hub refused access to {subject} (403).\nCheck your token's permissions and any proxy's rules."
        )
    if status == 404:
        return ConvertError(f"{subject} was not found on the Hub (404). Check source= and revision=.")
    if status == 429:
        return Unreachable(f"The Hub's rate limit stopped {subject} (429). Wait a while, or {LOG_IN}.")
    if status >= 500:
        return Unreachable(f"The Hub is unavailable: it kept answering {status} for {subject}. Try again later.")
    if _may_pass(error):
        return Unreachable(f"The connection to the Hub kept dropping while fetching {subject}. Try again.")
    if isinstance(error, httpx2.TransportError | errors.OfflineModeIsEnabled):
        return Unreachable(
            f"The Hub cannot be reached (offline?), and {subject} is not in the cache.\n"
            "Run once with a connection and without HF_HUB_OFFLINE, or name a local folder."
        )
    return ConvertError(f"Fetching {subject} failed: {first_line(error)}")
