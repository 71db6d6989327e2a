"""Fetch the files that the conversion reads, and no others."""

from convert.artifact.recipe import Recipe
from convert.console.progress import Progress
from convert.files.disk import require_space


def download(recipe: Recipe, progress: Progress) -> None:
    if size := recipe.download_size():
        require_space([(recipe.source.repo.folder, size)])
        with progress.stage("download", size) as advance:
            for repo, name in recipe.downloads():
                repo.fetch(name, advance)
        recipe.begin_hashing()
