"""Turn the path, Hub id or URL in a setting such as `source=` into a repo."""

import os
import re
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from convert.errors import ConvertError
from convert.files import paths
from convert.sources.hub import HubRepo
from convert.sources.repo import LocalRepo, Repo
from convert.sources.source import WEIGHT_SUFFIXES

REPO_ID = r"\w[\w.-]*(?:/\w[\w.-]*)?"
HUB_URL = re.compile(
    rf"(?:(?:https?://(?:[^/@]*@)?)?(?:www\.)?(?:huggingface|hf)\.co/|hf://)(?P<repo>{REPO_ID})"
    r"(?:/(?P<view>tree|blob|resolve|commit)/(?P<revision>refs/pr/\d+|[^/?#]+)(?:/(?P<path>[^?#]*))?)?/?(?:[?#].*)?",
    re.ASCII,
)
MODEL_SUFFIXES = (*WEIGHT_SUFFIXES, ".gguf")
FILE_SUFFIXES = (*MODEL_SUFFIXES, ".json", ".model", ".txt", ".jinja")  # A name with one is a path, never a Hub id.
# The URL of any other file, such as config.json, stands for its folder.
CHOOSABLE = (*(f"*{suffix}" for suffix in MODEL_SUFFIXES), "*.index.json", "tokenizer*.json", "*.model")


def locate(text: str, revision: str | None = None) -> Repo:
    """Return the repo that the text names. A path that exists wins over a Hub id. No request is made."""
    if "\0" in text:
        raise ConvertError(f"{text!r} holds a NUL character, so it is neither a path nor a Hub id.")
    path = Path(os.path.expanduser(text))
    if paths.exists(path):
        if revision:
            raise ConvertError(f"revision= applies to Hub repos, and {path} is on this disk.")
        return LocalRepo(path)
    if url := HUB_URL.fullmatch(text.strip()):
        return _from_url(url, revision)
    if "://" in text:
        raise ConvertError(f"{text} is not a model's address on huggingface.co. Download it and name the path.")
    repo_id = text.strip().rstrip("/")
    if re.fullmatch(REPO_ID, repo_id, re.ASCII) and path.suffix not in FILE_SUFFIXES:
        _refuse_escape(revision)
        return HubRepo(repo_id, revision)
    raise ConvertError(f"No such file or folder: {path}")


def _from_url(url: re.Match[str], revision: str | None) -> HubRepo:
    in_url = unquote(url["revision"]) if url["revision"] else None
    if revision and in_url not in (None, "main", revision):
        raise ConvertError(f"The URL names the revision {in_url}, and revision= names {revision}. Keep one.")
    revision = revision or in_url
    path_text = unquote(url["path"] or "")
    _refuse_escape(path_text)
    _refuse_escape(revision)

    repo_id = url["repo"].removesuffix(".git")
    path = PurePosixPath(path_text)
    is_file = url["view"] in ("blob", "resolve")
    if not is_file:
        return HubRepo(repo_id, revision, subfolder=str(path))
    chosen = path.name if any(path.match(pattern) for pattern in CHOOSABLE) else None
    return HubRepo(repo_id, revision, subfolder=str(path.parent), chosen=chosen)


def _refuse_escape(part: str | None) -> None:
    """Raise if a revision or a subfolder, which becomes a path in the cache, could lead out of it."""
    if part and (part.startswith("/") or ".." in part):
        raise ConvertError(f"{part!r} is not a revision or a folder that a repo can have.")
