"""The licence that a source's model card states, and the file that holds its terms."""

import re

import yaml

from convert.sources.repo import Repo

CARD = "README.md"
LICENCE_KEYS = ("license", "license_name", "license_link")
MAX_METADATA_CHARACTERS = 2**18


def read_licence(repo: Repo) -> dict[str, str | list[str]]:
    text = repo.fetch(CARD).read_text("utf-8-sig", errors="replace") if CARD in repo.sizes else ""
    front_matter = re.match(r"\s*---\n(.*?)\n---", text[:MAX_METADATA_CHARACTERS], re.DOTALL)
    try:
        metadata = yaml.safe_load(front_matter[1]) if front_matter else None
    except (yaml.YAMLError, ValueError, RecursionError):
        return {}
    found = {key: metadata.get(key) for key in LICENCE_KEYS} if isinstance(metadata, dict) else {}
    return {k: v for k, v in found.items() if isinstance(v, str | list) and all(isinstance(s, str) for s in v)}


def licence_files(repo: Repo) -> list[str]:
    linked = str(read_licence(repo).get("license_link")).removeprefix("./").partition("#")[0]
    return [linked] if linked in repo.sizes and linked != CARD else []
