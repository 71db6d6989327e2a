"""Fetch the files that the conversion reads, and no others."""

from convert.artifact.recipe import Recipe
from convert.console.progress import Advance, Progress
from convert.files.disk import require_space


def download(recipe: Recipe, progress: Progress) -> None:
    if size := recipe.download_size():
        with progress.stage("download", size) as advance:
            fetch_all(recipe, advance)
        recipe.begin_hashing()


def fetch_all(recipe: Recipe, advance: Advance) -> None:
    require_space([(recipe.source.repo.folder, recipe.download_size())])
    for repo, name in recipe.downloads():
        repo.fetch(name, advance)
