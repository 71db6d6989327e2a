"""Fetch the files that the conversion reads, and no others."""

from convert.artifact.recipe import Recipe
from convert.console.progress import Progress
from convert.files.disk import require_space


def download(recipe: Recipe, progress: Progress) -> None:
    repo = recipe.source.repo
    if size := recipe.download_size():
        require_space([(repo.folder, size)])
        with progress.stage("download", size) as advance:
            for name in recipe.source_files():
                repo.fetch(name, advance)
        recipe.begin_hashing()
