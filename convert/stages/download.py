"""Fetch the files that the conversion reads, and no others."""

from collections.abc import Callable, Collection

from convert.sources.repo import Repo


def download_size(repo: Repo, names: Collection[str]) -> int:
    return sum(repo.sizes[name] for name in repo.absent(names))


def download(repo: Repo, names: Collection[str], advance: Callable[[int], None]) -> None:
    for name in names:
        repo.fetch(name, advance)
